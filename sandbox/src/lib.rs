//! Sandboxes, and the worker that hosts them.

mod driver;
pub mod gvisor;
mod link;
mod tool;
pub mod worker;

pub use driver::{Driver, Sandbox};
pub use link::{FarEnd, Link};
pub use tool::{MissingTool, Tool};
