//! The keys that say who may do what.

area! { authorization, "Authorization",
    /// Turns on [authorization](authorization.md). Both of Kafka's classes mean the same here.
    authorizer_class_name: Option<String> = broker("authorizer.class.name", AUTHORIZER);
    /// The principals that no ACL binds. The brokers' own belong here.
    super_users: SuperUsers = broker("super.users", SuperUsers::RULE);
    /// Whether everybody may use a resource that no ACL covers.
    allow_everyone_if_no_acl_found: bool =
        broker("allow.everyone.if.no.acl.found", BOOLEAN).default("false");
    /// Whether the status page and the metrics name topics and groups although there is an
    /// authorizer.
    http_show_names: bool = broker("kring.http.show.names", BOOLEAN).default("false");
}
