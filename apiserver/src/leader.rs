//! Passes work on to the leader of its partition.

use std::{error::Error as _, time::Duration};

use loam_proto::{MAX_MESSAGE_BYTES, node::coordinator_client::CoordinatorClient};
use loam_statestore::{Leader, Partition, StoreError};
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use crate::{
    Server,
    error::{Error, Result},
};

pub(crate) type Client = CoordinatorClient<Channel>;

/// How long to look for a leader that answers.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY_AFTER: Duration = Duration::from_millis(10);
/// A leader that was replaced may be frozen, or may have handed over and be about to finish.
const DEPOSED_GRACE: Duration = Duration::from_secs(1);

impl Server {
    /// Runs `here` if this server leads `partition`, and otherwise `there` with the server that does. Either is told
    /// whether an earlier attempt was cut short, and must be safe to repeat.
    pub(crate) async fn at_leader<T, H, R>(
        &self,
        partition: Partition,
        here: impl Fn(bool) -> H,
        there: impl Fn(Client, bool) -> R,
    ) -> Result<T>
    where
        H: Future<Output = Result<T>>,
        R: Future<Output = Result<T>>,
    {
        let (mut repeated, mut first_failure) = (false, None);
        loop {
            let leader = self.records.leader(&partition);
            let outcome = match &leader {
                Leader::Here => Some(here(repeated).await),
                Leader::Elsewhere(peer) => {
                    let client = Client::new(self.servers.to(peer)).max_decoding_message_size(MAX_MESSAGE_BYTES);
                    let outcome = tokio::select! {
                        outcome = there(client, repeated) => Some(outcome),
                        () = self.deposed(&partition, &leader) => None,
                    };
                    repeated = true;
                    outcome
                }
                Leader::Unknown => None,
            };
            match outcome {
                None | Some(Err(Error::NotReigning)) => {}
                Some(Err(Error::Remote(status)))
                    if leader != Leader::Here
                        && (status.source().is_some() || status.message() == Error::NotReigning.to_string()) => {}
                Some(outcome) => return outcome,
            }
            if first_failure.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(StoreError::Unavailable.into());
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn deposed(&self, partition: &Partition, leader: &Leader) {
        let _ = self.records.elections().wait_for(|()| self.records.leader(partition) != *leader).await;
        sleep(DEPOSED_GRACE).await;
    }
}
