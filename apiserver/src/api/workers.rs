use itertools::Itertools;
use loam_proto::v1;

use super::{page, view};
use crate::{Server, error::Result};

impl Server {
    pub(super) async fn list_workers(&self, request: v1::ListWorkersRequest) -> Result<v1::ListWorkersResponse> {
        let (size, after) = page::options(request.options)?;
        let roster = self.refresh_roster().await?;
        let mut rest = roster.values().filter(|worker| worker.info.id > after).sorted_by_key(|worker| &worker.info.id);
        let page = rest.by_ref().take(size as usize).cloned().collect_vec();
        let next_page_token = rest.next().and(page.last()).map(|last| last.info.id.clone()).unwrap_or_default();
        Ok(v1::ListWorkersResponse { workers: page.into_iter().map(view::worker).collect(), next_page_token })
    }
}
