//! Who is who. One CA signs a certificate for each role and user, and every connection checks both ends against it.

mod authority;
mod connect;
mod credentials;
mod principal;
mod serve;

pub use authority::{Authority, IssueError};
pub use connect::{Channels, Dialer};
pub use credentials::{CredentialFiles, Credentials, CredentialsError};
pub use principal::{Principal, Role, caller};
pub use serve::{ListenError, listen, serve};
