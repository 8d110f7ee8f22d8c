//! The keys that guard a change of certificates at run time.

area! { renewal, "New certificates",
    /// Whether a listener's [new certificate](operations.md#new-certificates) may have another subject.
    ssl_allow_dn_changes: bool = broker("ssl.allow.dn.changes", BOOLEAN).default("false");
    /// Whether it may lack some of the old one's alternative names.
    ssl_allow_san_changes: bool = broker("ssl.allow.san.changes", BOOLEAN).default("false");
}
