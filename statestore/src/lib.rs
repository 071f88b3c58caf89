//! A sharded, replicated key-value store that lives inside its user's process.
//!
//! A key belongs to a [`Partition`]. A run of partitions is a range, with its own Raft group. A [`Txn`] stays within
//! one partition, so it is one entry in one group's log.
//!
//! ```text
//! Store (finds the leader, retries) -> peer (one stream to each member) -> Group (openraft)
//!                                                                          |-> log     (one file, one fsync for all)
//!                                                                          '-> machine -> engine (applied state)
//! ```

mod balance;
mod engine;
mod error;
mod founding;
mod group;
mod key;
mod log;
mod machine;
mod member;
mod node;
mod peer;
mod raft;
mod store;
mod txn;

pub use error::{OpenError, StoreError};
pub use key::{Bounds, Key, Partition, Span, Table};
pub use member::MemberId;
pub use node::{Config, Leader, MemberStatus, RangeStatus, Status};
pub use store::{Page, Store};
pub use txn::{Record, Txn};
