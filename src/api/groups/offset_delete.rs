//! OffsetDelete.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::named;
use crate::api::{Context, Handler};

impl Handler for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> OffsetDeleteResponse {
        let id = self.group_id.clone();
        let outcome = async {
            context
                .shard
                .with_group(named(&id)?, move |groups, step| groups.delete_offsets(&self, step))
                .await
        };
        outcome
            .await
            .unwrap_or_else(|error| OffsetDeleteResponse::default().with_error_code(error.code()))
    }
}
