//! From the `ssl.` settings to rustls's.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::crypto::{CryptoProvider, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::stores;
use super::verifier::Verifier;
use crate::input::reader::Reader;

/// Lists often allow these still, and Java no longer offers them either.
const OBSOLETE_PROTOCOLS: [&str; 2] = ["TLSv1", "TLSv1.1"];

pub fn read(reader: &mut Reader) -> Result<ClientConfig> {
    let place = reader.place("security.protocol");
    reader.unrecorded_choice("ssl.keymanager.algorithm", &["SunX509", "PKIX"])?;
    reader.unrecorded_choice("ssl.trustmanager.algorithm", &["PKIX", "SunX509"])?;
    let checks_name = reader.choice("ssl.endpoint.identification.algorithm", &["https", ""])?;
    let versions = versions(reader)?;
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, and nor has Java 17")]
    let provider = CryptoProvider { cipher_suites: suites(reader)?, ..ring::default_provider() };

    let verifier = Verifier::new(
        stores::trusted(reader)?,
        !checks_name.is_empty(),
        provider.signature_verification_algorithms,
    );
    let verifier =
        verifier.with_context(|| format!("{place}: the trust store has no usable certificate"))?;
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)
        .map_err(|_| reader.wrong("ssl.cipher.suites", "a suite of an enabled protocol"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match stores::identity(reader)? {
        None => Ok(builder.with_no_client_auth()),
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| {
            anyhow!(
                "{place}: the key store needs an X.509 v3 certificate and then its issuers, with \
                 its key of RSA, ECDSA or Ed25519: {error}"
            )
        }),
    }
}

fn versions(reader: &mut Reader) -> Result<Vec<&'static SupportedProtocolVersion>> {
    const KEY: &str = "ssl.enabled.protocols";
    let newest = reader.choice("ssl.protocol", &["TLSv1.3", "TLSv1.2", "TLS"])?;
    let list = reader.text(KEY, "TLSv1.2,TLSv1.3");
    let wrong = || reader.wrong(KEY, "TLSv1.2 and TLSv1.3, with at least one up to ssl.protocol");
    let mut versions = Vec::new();
    for name in items(&list) {
        let is = |known: &str| known.eq_ignore_ascii_case(name);
        if is("TLSv1.2") {
            versions.push(&TLS12);
        } else if is("TLSv1.3") {
            versions.extend((newest != "TLSv1.2").then_some(&TLS13));
        } else if !OBSOLETE_PROTOCOLS.into_iter().any(is) {
            return Err(wrong());
        }
    }
    if versions.is_empty() { Err(wrong()) } else { Ok(versions) }
}

fn suites(reader: &mut Reader) -> Result<Vec<SupportedCipherSuite>> {
    const KEY: &str = "ssl.cipher.suites";
    let (list, all) = (reader.text(KEY, ""), ring::DEFAULT_CIPHER_SUITES);
    let name =
        |suite: &SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13", "TLS");
    let find = |wanted| {
        let found = all.iter().find(|suite| name(suite).eq_ignore_ascii_case(wanted));
        found
            .copied()
            .ok_or_else(|| reader.wrong(KEY, &all.iter().map(name).collect::<Vec<_>>().join(", ")))
    };
    if list.is_empty() { Ok(all.to_vec()) } else { items(&list).map(find).collect() }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
