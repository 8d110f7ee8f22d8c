//! The keys of TLS and SASL. One listener has its own value under `listener.name.NAME.`.

area! { authentication, "TLS and SASL",
    /// The protocol between brokers, in place of `inter.broker.listener.name`: the listener of
    /// this name is used.
    security_inter_broker_protocol: Option<String> =
        broker("security.inter.broker.protocol", Rule::OneOfAnyCase(PROTOCOLS_IN_LOWER_CASE));
    /// How long a connection has for TLS and SASL together.
    authentication_timeout_ms: usize = broker("kring.authentication.timeout.ms", int(1..)).default("30000");
    /// How long the answer to a failed login is held back.
    failed_authentication_delay_ms: usize =
        broker("connection.failed.authentication.delay.ms", int(0..)).default("100");

    /// The file with the private key and its certificates.
    ssl_keystore_location: Option<PathBuf> = broker("ssl.keystore.location", TEXT);
    /// Whichever it says, a file is read by its content. Java too opens JKS and PKCS#12 under either name.
    ssl_keystore_type: String = broker("ssl.keystore.type", STORE_TYPE).default("JKS");
    /// The password of a JKS or PKCS#12 key store.
    ssl_keystore_password: Hidden = broker("ssl.keystore.password", PASSWORD);
    /// The password of the key, which may be empty. When not set, it is the store's.
    ssl_key_password: Hidden = broker("ssl.key.password", PASSWORD);
    /// The private key as PEM text, in place of a file.
    ssl_keystore_key: Hidden = broker("ssl.keystore.key", PASSWORD);
    /// Its certificates as PEM text.
    ssl_keystore_certificate_chain: Hidden = broker("ssl.keystore.certificate.chain", PASSWORD);
    /// The file with the trusted certificates. Without one, other brokers are checked against the
    /// system's.
    ssl_truststore_location: Option<PathBuf> = broker("ssl.truststore.location", TEXT);
    /// As for the key store.
    ssl_truststore_type: String = broker("ssl.truststore.type", STORE_TYPE).default("JKS");
    /// The password of a trust store. JKS opens without it, as in Java.
    ssl_truststore_password: Hidden = broker("ssl.truststore.password", PASSWORD);
    /// The trusted certificates as PEM text, in place of a file.
    ssl_truststore_certificates: Hidden = broker("ssl.truststore.certificates", PASSWORD);
    /// Whether clients show a certificate. As in Kafka, a SASL_SSL listener needs its own value.
    ssl_client_auth: String =
        broker("ssl.client.auth", Rule::OneOfAnyCase(&["required", "requested", "none"])).default("none");
    /// How a certificate's subject becomes a user's name.
    ssl_principal_mapping_rules: String = broker("ssl.principal.mapping.rules", TEXT).default("DEFAULT");
    /// The versions that are offered. Those before TLSv1.2 never are.
    ssl_enabled_protocols: Vec<String> =
        broker("ssl.enabled.protocols", Rule::ListOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]))
        .default("TLSv1.2,TLSv1.3");
    /// The newest version that is offered to other brokers.
    ssl_protocol: String =
        broker("ssl.protocol", Rule::OneOf(&["TLS", "TLSv1.2", "TLSv1.3"])).default("TLSv1.3");
    /// The cipher suites that may be used, by their standard names; empty means all that kring has.
    ssl_cipher_suites: Vec<String> = broker("ssl.cipher.suites", Rule::Any(Kind::List)).default("");
    /// Whether another broker's certificate must name its advertised host. Empty turns that off.
    ssl_endpoint_identification_algorithm: String =
        broker("ssl.endpoint.identification.algorithm", IDENTIFICATION).default("https");

    /// The mechanisms of a SASL listener, which must be set to some of PLAIN, SCRAM-SHA-256,
    /// SCRAM-SHA-512 and OAUTHBEARER.
    sasl_enabled_mechanisms: Vec<String> =
        broker("sasl.enabled.mechanisms", Rule::Any(Kind::List)).default("GSSAPI");
    /// The mechanism with which brokers log in to each other.
    sasl_mechanism_inter_broker_protocol: String =
        broker("sasl.mechanism.inter.broker.protocol", TEXT).default("GSSAPI");
    /// A JAAS entry, as `listener.name.NAME.MECHANISM.sasl.jaas.config`: PLAIN's users, and the
    /// broker's own login.
    sasl_jaas_config: Hidden = broker("sasl.jaas.config", PASSWORD);
    /// A JAAS file, for ZooKeeper and for listeners without `sasl.jaas.config`. `KAFKA_OPTS`
    /// may name it, as for Kafka.
    jaas_file: Option<PathBuf> = broker("java.security.auth.login.config", TEXT);
    /// The largest request before a login; Kafka's default is 524288.
    sasl_server_max_receive_size: usize = broker("sasl.server.max.receive.size", int(1..)).default("16384");
    /// A SASL connection must log in again after this long; 0 means never.
    connections_max_reauth_ms: i64 = broker("connections.max.reauth.ms", long(0..)).default("0");
    /// A SCRAM user that can create the others. It is stored once, and stays deleted if you delete it.
    scram_first_user: Option<String> = broker("kring.scram.first.user", TEXT);
    /// The password that it is stored with.
    scram_first_password: Hidden = broker("kring.scram.first.password", PASSWORD);

    /// How OAUTHBEARER's tokens are checked: Kafka's class for [signed or for unsigned ones](security.md#oauth).
    sasl_server_handler: Option<String> =
        broker("sasl.server.callback.handler.class", Rule::Any(Kind::Class));
    /// The `https:`, `http:` or `file:` address of the issuer's keys.
    oauth_keys_url: Option<String> =
        broker("sasl.oauthbearer.jwks.endpoint.url", TEXT);
    /// How often the keys are read again.
    oauth_keys_refresh_ms: i64 =
        broker("sasl.oauthbearer.jwks.endpoint.refresh.ms", long(1..)).default("3600000");
    /// The first pause after the keys could not be read. It doubles each time.
    oauth_keys_backoff_ms: i64 =
        broker("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", long(0..)).default("100");
    /// The longest such pause, and the pause between readings that tokens with unknown keys cause.
    oauth_keys_backoff_max_ms: i64 =
        broker("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", long(0..)).default("10000");
    /// What a token's `iss` must be.
    oauth_issuer: Option<String> =
        broker("sasl.oauthbearer.expected.issuer", TEXT);
    /// Whether that may be left unset, so that any issuer passes.
    oauth_allows_any_issuer: bool =
        broker("sasl.oauthbearer.allow.unverified.issuer", BOOLEAN).default("false");
    /// A token's `aud` must have one of these.
    oauth_audience: Vec<String> =
        broker("sasl.oauthbearer.expected.audience", Rule::Any(Kind::List));
    /// Whether that may be left unset, so that any audience passes.
    oauth_allows_any_audience: bool =
        broker("sasl.oauthbearer.allow.unverified.audience", BOOLEAN).default("false");
    /// How far the issuer's clock may be from the broker's.
    oauth_clock_skew_seconds: i32 =
        broker("sasl.oauthbearer.clock.skew.seconds", int(0..=65535)).default("30");
    /// The claim that holds the user's name.
    oauth_subject_claim: String =
        broker("sasl.oauthbearer.sub.claim.name", TEXT).default("sub");
    /// The default, or Kafka's `BrokerJwtValidator`, which means the same.
    oauth_validator: String =
        broker("sasl.oauthbearer.jwt.validator.class", Rule::Any(Kind::Class))
        .default("org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator");
    /// How a broker gets its own tokens: Kafka's class for [signed or for unsigned ones](security.md#oauth).
    sasl_login_handler: Option<String> =
        broker("sasl.login.callback.handler.class", Rule::Any(Kind::Class));
    /// The issuer's address for client credentials, or a `file:` that holds a token.
    oauth_token_url: Option<String> =
        broker("sasl.oauthbearer.token.endpoint.url", TEXT);
    /// The default, or whichever of Kafka's `ClientCredentialsJwtRetriever` and `FileJwtRetriever` fits that address.
    oauth_retriever: String =
        broker("sasl.oauthbearer.jwt.retriever.class", Rule::Any(Kind::Class))
        .default("org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever");
    /// The broker's id at the issuer, in place of the JAAS option `clientId`.
    oauth_client_id: Option<String> =
        broker("sasl.oauthbearer.client.credentials.client.id", TEXT);
    /// Its secret, in place of the JAAS option `clientSecret`.
    oauth_client_secret: Hidden =
        broker("sasl.oauthbearer.client.credentials.client.secret", PASSWORD);
    /// The scope that it asks for, in place of the JAAS option `scope`.
    oauth_scope: Option<String> =
        broker("sasl.oauthbearer.scope", TEXT);
    /// Whether the id and the secret are percent-encoded for the issuer.
    oauth_encodes_header: bool =
        broker("sasl.oauthbearer.header.urlencode", BOOLEAN).default("false");
    /// How long a connection to the issuer may take. When not set, 10 s.
    oauth_connect_timeout_ms: Option<i32> =
        broker("sasl.login.connect.timeout.ms", int(1..));
    /// How long its answer may take. When not set, 10 s.
    oauth_read_timeout_ms: Option<i32> =
        broker("sasl.login.read.timeout.ms", int(1..));
    /// The first pause after the issuer gave no token. It doubles each time.
    oauth_token_backoff_ms: i64 =
        broker("sasl.login.retry.backoff.ms", long(0..)).default("100");
    /// The longest such pause.
    oauth_token_backoff_max_ms: i64 =
        broker("sasl.login.retry.backoff.max.ms", long(0..)).default("10000");
    /// The share of its lifetime after which a token is replaced.
    oauth_refresh_factor: f64 =
        broker("sasl.login.refresh.window.factor", Rule::Fraction { min: 0.5, max: 1.0 }).default("0.8");
    /// The most that is added to that share at random.
    oauth_refresh_jitter: f64 =
        broker("sasl.login.refresh.window.jitter", Rule::Fraction { min: 0.0, max: 0.25 }).default("0.05");
    /// A token is kept at least this long, if its lifetime has room for this and the buffer.
    oauth_refresh_min_period_seconds: i16 =
        broker("sasl.login.refresh.min.period.seconds", short(0..)).default("60");
    /// It is then also replaced at least this long before it expires.
    oauth_refresh_buffer_seconds: i16 =
        broker("sasl.login.refresh.buffer.seconds", short(0..)).default("300");
}
