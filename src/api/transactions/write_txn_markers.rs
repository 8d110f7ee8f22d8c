//! WriteTxnMarkers, from a coordinator on another broker or from an operator's tool.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use crate::api::{Context, Handler};

impl Handler for WriteTxnMarkersRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=1;

    async fn handle(self, context: &Context) -> WriteTxnMarkersResponse {
        let mut response = WriteTxnMarkersResponse::default();
        for marker in self.markers {
            response.markers.push(context.coordinators().write_marker(marker).await);
        }
        response
    }
}
