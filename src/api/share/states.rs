//! The share coordinator's APIs, which other brokers call.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kring_rules::share::StateCall;

use crate::api::access::{Refuse, message_of};
use crate::api::{Context, Handler};

macro_rules! handlers {
    ($($request:ident $versions:expr,)*) => {$(
        impl Handler for $request {
            const VERSIONS: RangeInclusive<i16> = $versions;

            async fn handle(self, context: &Context) -> Self::Response {
                let (group, mut parts) = self.into_parts();
                parts.retain(|_| !group.is_empty());
                Self::response(context.coordinators().serve_share_states::<Self>(&group, parts).await)
            }
        }

        impl Refuse for $request {
            fn refuse(&self, error: ResponseError, _: i16) -> Self::Response {
                let parts = self.clone().into_parts().1.into_iter();
                let mut response = Self::response(parts.map(|(id, _)| (id, Err(error.into()))).collect());
                let results = response.results.iter_mut().flat_map(|topic| &mut topic.partitions);
                results.for_each(|result| result.error_message = message_of(error));
                response
            }
        }
    )*};
}

handlers! {
    InitializeShareGroupStateRequest 0..=0,
    ReadShareGroupStateRequest 0..=0,
    WriteShareGroupStateRequest 0..=1,
    DeleteShareGroupStateRequest 0..=0,
    ReadShareGroupStateSummaryRequest 0..=1,
}
