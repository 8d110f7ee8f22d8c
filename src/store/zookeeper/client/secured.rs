//! Hands the settings of TLS and SASL to the client library.

use kring_config::Config;
use zookeeper_client::{Client, Connector, Error, SaslOptions, TlsOptions};

pub async fn connect(
    mut connector: Connector,
    config: &Config,
    servers: &str,
) -> Result<Client, Error> {
    let security = &config.security().zookeeper;
    if let Some((user, password)) = &security.sasl {
        let login = SaslOptions::digest_md5(user.clone(), password.expose().to_owned());
        connector = connector.with_sasl(login);
    }
    let Some(tls) = &security.tls else { return connector.connect(servers).await };
    // The library uses the process's default, which nothing else does.
    _ = tls.provider.clone().install_default();
    let mut options = TlsOptions::new().with_pem_ca(&tls.trusted)?;
    if let Some((chain, key)) = &tls.identity {
        options = options.with_pem_identity(chain, key.expose())?;
    }
    if !tls.checks_host_name {
        // SAFETY: the library uses the keyword as a warning; no memory depends on this call.
        #[expect(unsafe_code)]
        let unchecked = unsafe { options.with_no_hostname_verification() };
        options = unchecked;
    }
    connector.with_tls(options).secure_connect(servers).await
}
