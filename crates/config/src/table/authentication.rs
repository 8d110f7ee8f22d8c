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
    /// PEM and PKCS#12 are told apart by their contents. As in Java, a PKCS#12 file may be called JKS.
    ssl_keystore_type: String = broker("ssl.keystore.type", STORE_TYPE).default("JKS");
    /// The password of a PKCS#12 key store.
    ssl_keystore_password: Hidden = broker("ssl.keystore.password", PASSWORD);
    /// The password of an encrypted PEM key. In PKCS#12 it must be the store's.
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
    /// The password of a PKCS#12 trust store.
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

    /// The mechanisms of a SASL listener, which must be set to some of PLAIN, SCRAM-SHA-256 and
    /// SCRAM-SHA-512.
    sasl_enabled_mechanisms: Vec<String> =
        broker("sasl.enabled.mechanisms", Rule::Any(Kind::List)).default("GSSAPI");
    /// The mechanism with which brokers log in to each other.
    sasl_mechanism_inter_broker_protocol: String =
        broker("sasl.mechanism.inter.broker.protocol", TEXT).default("GSSAPI");
    /// A JAAS entry, as `listener.name.NAME.MECHANISM.sasl.jaas.config`: PLAIN's users, and the
    /// broker's own login.
    sasl_jaas_config: Hidden = broker("sasl.jaas.config", PASSWORD);
    /// A JAAS file, for listeners without `sasl.jaas.config`. `KAFKA_OPTS` may name it, as for Kafka.
    jaas_file: Option<PathBuf> = broker("java.security.auth.login.config", TEXT);
    /// The largest request before a login; Kafka's default is 524288.
    sasl_server_max_receive_size: usize = broker("sasl.server.max.receive.size", int(1..)).default("16384");
    /// A SASL connection must log in again after this long; 0 means never.
    connections_max_reauth_ms: i64 = broker("connections.max.reauth.ms", long(0..)).default("0");
    /// A SCRAM user that can create the others. It is stored once, and stays deleted if you delete it.
    scram_first_user: Option<String> = broker("kring.scram.first.user", TEXT);
    /// The password that it is stored with.
    scram_first_password: Hidden = broker("kring.scram.first.password", PASSWORD);
}
