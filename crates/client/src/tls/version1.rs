//! X.509 version 1, which `openssl x509 -req` makes and Java accepts, but webpki cannot parse. Such
//! a certificate has no extensions, so its issuer, its dates and its common name are all there is
//! to check.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore};
use webpki::RawPublicKeyEntity;
use x509_cert::der::{self, Any, AnyRef, Decode, Encode, Tag};
use x509_cert::{Certificate, Version};

pub struct Version1(Certificate);

impl Version1 {
    /// None for any other version.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let certificate = Certificate::from_der(der).ok()?;
        let body = certificate.tbs_certificate();
        (body.version() == Version::V1 && body.extensions().is_none()).then_some(Self(certificate))
    }

    /// Its issuer must itself be in the trust store: no chain is followed.
    pub fn check_issuer(
        &self,
        roots: &RootCertStore,
        algorithms: &WebPkiSupportedAlgorithms,
        now: UnixTime,
    ) -> Result<(), Error> {
        let validity = self.0.tbs_certificate().validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        // Nothing here enforces an authority's limits on names.
        let mut unlimited = roots.roots.iter().filter(|root| root.name_constraints.is_none());
        match unlimited.any(|root| self.is_signed_by(root, algorithms) == Ok(true)) {
            true => Ok(()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    /// As in Java, the common name can stand for a host's name but not for an address.
    pub fn check_name(&self, host: &ServerName) -> Result<(), Error> {
        let common = self.0.tbs_certificate().subject().common_name().ok().flatten();
        match (host, common) {
            (ServerName::DnsName(host), Some(common))
                if common.value().eq_ignore_ascii_case(host.as_ref()) =>
            {
                Ok(())
            }
            _ => Err(CertificateError::NotValidForName.into()),
        }
    }

    pub fn check_tls12_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let named = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        match verifies(&self.key()?, named.flat_map(|it| it.1), message, signed.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    pub fn check_tls13_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.key()?, signed, algorithms)
    }

    fn key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        let key = self.0.tbs_certificate().subject_public_key_info().to_der();
        Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
    }

    fn is_signed_by(
        &self,
        root: &TrustAnchor,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> der::Result<bool> {
        let body = self.0.tbs_certificate();
        // rustls keeps names, keys and algorithms without their outermost tag.
        if Any::from_der(&body.issuer().to_der()?)?.value() != &*root.subject {
            return Ok(false);
        }
        let key = AnyRef::new(Tag::Sequence, &root.subject_public_key_info)?.to_der()?;
        let used = Any::encode_from(body.signature())?;
        let named = algorithms.all.iter().filter(|it| *it.signature_alg_id() == *used.value());
        Ok(verifies(&key.into(), named, &body.to_der()?, self.0.signature().raw_bytes()))
    }
}

fn verifies<'a>(
    key: &SubjectPublicKeyInfoDer,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{CertificateParams, CertifiedIssuer, DnType, KeyPair, SigningKey, date_time_ymd};
    use rustls::crypto::ring;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};
    use x509_cert::der::asn1::BitString;

    use super::*;
    use crate::tls::verifier::{ClientVerifier, ServerVerifier};

    type Authority = CertifiedIssuer<'static, KeyPair>;
    type Shown = (CertificateDer<'static>, KeyPair);

    /// All have the same name.
    fn authority() -> Authority {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        Authority::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    }

    fn issue(authority: &Authority, name: &str, last_year: i32) -> Shown {
        let (key, mut parameters) = (KeyPair::generate().unwrap(), CertificateParams::default());
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.not_after = date_time_ymd(last_year, 1, 1);
        let newer = parameters.signed_by(&key, authority).unwrap();
        let mut parts = Vec::<Any>::from_der(newer.der()).unwrap();
        // Without the version in front and the extensions behind.
        let body = parts[0].decode_as::<Vec<Any>>().unwrap()[1..7].to_vec();
        let signature = authority.key().sign(&body.to_der().unwrap()).unwrap();
        parts[0] = Any::encode_from(&body).unwrap();
        parts[2] = Any::encode_from(&BitString::from_bytes(&signature).unwrap()).unwrap();
        (parts.to_der().unwrap().into(), key)
    }

    fn resolver((certificate, key): &Shown) -> Arc<SingleCertAndKey> {
        let key = ring::sign::any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        Arc::new(CertifiedKey::new(vec![certificate.clone()], key.unwrap()).into())
    }

    /// Says for each version of TLS whether the two accept each other.
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
    fn shake_hands(authority: &Authority, server: &Shown, client: &Shown) -> Vec<bool> {
        let provider = Arc::new(ring::default_provider());
        let trusted = || vec![authority.der().clone()].into();
        let attempt = |version| {
            let algorithms = provider.signature_verification_algorithms;
            let verifier = ServerVerifier { trusted: trusted(), checks_name: true, algorithms };
            let calling = ClientConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[version])?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier))
                .with_client_cert_resolver(resolver(client));
            let verifier = ClientVerifier::new(trusted(), provider.clone(), true);
            let serving = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[version])?
                .with_client_cert_verifier(Arc::new(verifier))
                .with_cert_resolver(resolver(server));
            let host = "broker".try_into().unwrap();
            let mut sender = Connection::from(ClientConnection::new(calling.into(), host)?);
            let mut receiver = Connection::from(ServerConnection::new(serving.into())?);
            while sender.wants_write() {
                let mut flight = Vec::new();
                sender.write_tls(&mut flight).unwrap();
                receiver.read_tls(&mut &flight[..]).unwrap();
                receiver.process_new_packets()?;
                std::mem::swap(&mut sender, &mut receiver);
            }
            Ok::<_, Error>(!sender.is_handshaking() && !receiver.is_handshaking())
        };
        rustls::ALL_VERSIONS.iter().map(|version| attempt(version) == Ok(true)).collect()
    }

    #[test]
    fn either_side_needs_the_authority_the_dates_and_the_key() {
        let (own, impostor) = (authority(), authority());
        let sound = issue(&own, "Broker", 2100);
        assert!(Version1::parse(&sound.0).is_some());
        assert_eq!(shake_hands(&own, &sound, &sound), [true; 2]);
        let stolen = (sound.0.clone(), KeyPair::generate().unwrap());
        for bad in [issue(&impostor, "broker", 2100), issue(&own, "broker", 2020), stolen] {
            assert_eq!(shake_hands(&own, &bad, &sound), [false; 2]);
            assert_eq!(shake_hands(&own, &sound, &bad), [false; 2]);
        }
        assert_eq!(shake_hands(&own, &issue(&own, "other", 2100), &sound), [false; 2]);
    }
}
