//! Who is who. One CA signs a certificate for each role and user, and every connection checks both ends against it.

mod authority;
mod connect;
mod credentials;
mod principal;
mod serve;

pub use authority::{Authority, IssueError};
pub use connect::{AnyOf, Channels, Dialer};
pub use credentials::{CredentialFiles, Credentials, CredentialsError};
pub use principal::{Principal, Role, caller};
pub use serve::{ListenError, listen, serve};

/// A stream that nobody reads may fill its own window, and must still leave room for the connection's others.
pub const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 256 << 20;
