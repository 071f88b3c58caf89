//! Who is who. One CA signs a certificate for each role and user, and every connection checks both ends against it.
//! Users may show a token instead, and actors get tokens to show to others.

mod authority;
mod certificate;
mod connect;
mod credentials;
pub mod jwt;
mod principal;
mod renewal;
mod serve;
mod visitor;

pub use authority::{Authority, IssueError, Key};
pub use certificate::{Certificate, Subject};
pub use connect::{AnyOf, Channels, Dialer};
pub use credentials::{CredentialFiles, Credentials, CredentialsError, parse_roots, read_roots};
pub use principal::{Principal, Role};
pub use serve::{Door, ListenError, listen, serve};
pub use visitor::{Caller, Visitor, caller};

/// A stream that nobody reads may fill its own window, and must still leave room for the connection's others.
pub const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 256 << 20;
