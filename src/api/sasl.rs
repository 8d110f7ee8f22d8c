//! SaslHandshake and SaslAuthenticate where no login is due. The server conducts the real ones.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Api, Context, Handler};

pub const APIS: &[Api] = &[Api::of::<SaslHandshakeRequest>(), Api::of::<SaslAuthenticateRequest>()];

impl Handler for SaslHandshakeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, _: &Context) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(IllegalSaslState.code())
    }
}

impl Handler for SaslAuthenticateRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, _: &Context) -> SaslAuthenticateResponse {
        let message = "SaslAuthenticate request received after successful authentication";
        SaslAuthenticateResponse::default()
            .with_error_code(IllegalSaslState.code())
            .with_error_message(Some(message.into()))
    }
}
