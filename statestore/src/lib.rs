//! A sharded, replicated key-value store that lives inside its user's process.
//!
//! A key belongs to a [`Partition`]. A run of partitions is a range, with its own Raft group. A [`Txn`] stays within
//! one partition, so it is one entry in one group's log.
//!
//! ```text
//! Store (finds the leader, retries) -> peer (one stream to each member) -> node -> Group (openraft)
//!   '- View (what the members say of themselves)                                   |-> log (one file, one fsync)
//!                                                                                  '-> machine -> engine
//! ```

mod admin;
mod backup;
mod engine;
mod error;
mod founding;
mod group;
mod history;
mod key;
mod log;
mod machine;
mod member;
mod node;
mod peer;
mod planted;
mod raft;
mod room;
mod store;
mod txn;
mod view;

pub use backup::{Seed, salvage};
pub use engine::EngineKind;
pub use error::{AdminError, OpenError, StoreError};
pub use key::{Bounds, Key, Partition, Span, Table};
pub use member::MemberId;
pub use node::{Config, Tuning};
pub use store::{Change, Leader, Page, Store};
pub use txn::{Record, Txn};
pub use view::{MemberStatus, RangeStatus, Status};
