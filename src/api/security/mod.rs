//! The APIs that manage users, access rules and quotas.

mod acl_fields;
mod alter_client_quotas;
mod alter_user_scram_credentials;
mod create_acls;
mod delete_acls;
mod describe_acls;
mod describe_client_quotas;
mod describe_user_scram_credentials;

use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest,
    DeleteAclsRequest, DescribeAclsRequest, DescribeClientQuotasRequest,
    DescribeUserScramCredentialsRequest,
};
use kafka_protocol::protocol::StrBytes;
use kring_rules::link::Refusal;
use kring_rules::metadata::MAX_TENANT_NAME_BYTES;

use super::Api;
use super::admin::forwarding::invalid_request;

pub(super) const APIS: &[Api] = &[
    Api::of::<DescribeAclsRequest>(),
    Api::of::<CreateAclsRequest>(),
    Api::of::<DeleteAclsRequest>(),
    Api::of::<DescribeUserScramCredentialsRequest>(),
    Api::of::<AlterUserScramCredentialsRequest>(),
    Api::of::<DescribeClientQuotasRequest>(),
    Api::of::<AlterClientQuotasRequest>(),
];

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

fn check_length(what: &str, value: &[u8]) -> Result<(), Refusal> {
    if value.len() > MAX_TENANT_NAME_BYTES {
        return Err(invalid_request(format!(
            "A {what} has at most {MAX_TENANT_NAME_BYTES} bytes."
        )));
    }
    Ok(())
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}
