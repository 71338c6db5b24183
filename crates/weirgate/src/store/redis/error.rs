//! What an error means, and what the operator can do about it.

/// The kinds of error reply that the store acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorKind {
    NoScript,
    Moved,
    Ask,
    /// The call's keys are on both sides of a migration.
    TryAgain,
    /// The call's keys are on several shards.
    CrossSlot,
    /// The server is a replica, so its name may now lead to a new primary.
    Demoted,
    /// The server is out of memory, or a hosted plan is used up. Clients can cause both.
    Full,
    Other,
}

impl ErrorKind {
    pub fn of(error: &str) -> Self {
        const FULL: [&str; 5] = [
            "OOM ",
            "Out of memory",
            "capacity quota exceeded",
            "requests limit exceeded",
            "request limit exceeded",
        ];
        let has = |text| error.contains(text);
        match error.split(' ').next() {
            Some("NOSCRIPT") => Self::NoScript,
            Some("MOVED") => Self::Moved,
            Some("ASK") => Self::Ask,
            Some("TRYAGAIN") => Self::TryAgain,
            Some("CROSSSLOT") => Self::CrossSlot,
            // Redis 6 buries the code of a script's error in the text.
            _ if has("READONLY") || has("MASTERDOWN") => Self::Demoted,
            _ if FULL.into_iter().any(has) => Self::Full,
            _ => Self::Other,
        }
    }
}

/// Whether a script that ends with this error has written nothing. A proxy's own error can come
/// after a write.
pub(super) fn precedes_writes(error: &str) -> bool {
    const CODES: [&str; 5] = ["LOADING", "CLUSTERDOWN", "MISCONF", "NOREPLICAS", "BUSY"];
    ErrorKind::of(error) == ErrorKind::Demoted || CODES.iter().any(|code| error.starts_with(code))
}

/// Whether the server refused a call before it wrote anything. Each server has its own words for a key
/// that is undeclared or on another node.
pub(super) fn is_rejection(error: &str) -> bool {
    let is_about_keys = ["key", "slot", "cluster"].iter().any(|word| error.contains(word));
    ErrorKind::of(error) != ErrorKind::Other || precedes_writes(error) || is_about_keys
}

pub(super) const IS_CLUSTER: &str = "this is a Cluster node";

const NO_PERMISSION: &[&str] =
    &["noperm", "no permissions", "can't run this command", "can't access"];

pub(super) fn is_missing_permission(error: &str) -> bool {
    let error = error.to_lowercase();
    NO_PERMISSION.iter().any(|part| error.contains(part))
}

/// Whether the error will not go away until the operator changes something.
pub(super) fn is_misconfiguration(error: &str) -> bool {
    error == IS_CLUSTER || is_missing_permission(error)
}

/// Lower-case substrings of errors, and the likely fix. The first match wins.
#[rustfmt::skip]
const FIXES: &[(&[&str], &str)] = &[
    (&["this is a cluster node"], "start the URL with redis+cluster://, or rediss+cluster:// for TLS"),
    (&["cluster support disabled", "unknown command 'cluster'", "unknown command `cluster`"], "this is no Cluster, so take +cluster out of the URL"),
    (&["unknown command 'sentinel'", "unknown command `sentinel`"], "this is no sentinel; name the sentinels, or take +sentinel and the primary's name out of the URL"),
    (&["knows no primary"], "end the URL with the name from `sentinel monitor`"),
    (&["unknown command 'eval", "unknown command `eval"], "the server must run Lua scripts; if it is a sentinel, write redis+sentinel://HOST/NAME"),
    (&["no slots assigned", "slots have no server", "clusterdown"], "give each slot a running primary; `redis-cli --cluster check` shows which have none"),
    (&["without any password configured", "no password is set"], "take the password out of the URL"),
    (&["wrongpass", "invalid password"], "check the user and the password; write % in them as %25"),
    (&["noauth"], "add the password, as in redis://:PASSWORD@HOST; for sentinels, add ?sentinel_password=PASSWORD"),
    (NO_PERMISSION, "grant the user our keys (~weirgate:* with the default prefix) and +eval +evalsha +time +mget +set +del +ping +select +asking +cluster|slots +role"),
    (&["db index", "select is not allowed"], "take the database's number out of the URL"),
    (&["protected mode"], "give the server a password"),
    (&["max number of clients", "max concurrent connections"], "raise the server's limit on connections"),
    (&["readonly", "masterdown", "not the primary"], "this is a replica; name the primary's endpoint"),
    (&["noreplicas"], "bring its replicas back, or lower min-replicas-to-write"),
    (&["err connection refused"], "this is a proxy, and a server behind it is down"),
    (&["misconf"], "Redis cannot save to its disk, and takes no writes until it can"),
    (&["not valid for name", "notvalidforname"], "write the host name that the certificate has"),
    (&["certificate expired", "not valid yet"], "renew the server's certificate, or set this machine's clock"),
    (&["unsupportedcertversion"], "give the server a certificate of version 3, with a subjectAltName"),
    (&["invalid peer certificate"], "trust the server's certificate or its authority, with --store-ca or ca_file; or end the URL with #insecure, as Heroku needs"),
    (&["certificaterequired", "handshakefailure"], "the server wants a client certificate: --store-cert and --store-key, or client_certificate"),
    (&["unknownca", "badcertificate", "certificateunknown", "certificateexpired"], "the server does not accept the client certificate; it must come from the server's tls-ca-cert-file, and be in date"),
    (&["tls handshake"], "if this port does not speak TLS, start the URL with redis in place of rediss"),
    (&["connection refused", "no such file"], "check the host and the port, and that the server is running"),
    (&["lookup address", "no address of that family"], "check the host's name; a provider's private name resolves only inside its network"),
    (&["cannot connect"], "check the host and the port, and that no firewall or allow list is in the way"),
    (&["closed the connection", "connection reset", "broken pipe"], "if the server wants TLS, start the URL with rediss; with TLS, it may want a client certificate"),
    (&["no answer within"], "if the server is far away, raise the store's timeout; if it wants TLS, start the URL with rediss"),
];

pub(super) fn likely_fix(error: &str) -> Option<&'static str> {
    if ErrorKind::of(error) == ErrorKind::Full {
        return Some(
            "give Redis more memory or a larger plan, and limit addresses, so that no client can invent keys without end",
        );
    }
    let error = error.to_lowercase();
    let found = FIXES.iter().find(|(parts, _)| parts.iter().any(|part| error.contains(part)));
    found.map(|&(_, fix)| fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_classified_in_each_server_s_wording() {
        for (error, kind) in [
            ("NOSCRIPT No matching script.", ErrorKind::NoScript),
            ("MOVED 3999 10.0.0.2:6379", ErrorKind::Moved),
            ("READONLY You can't write against a read only replica.", ErrorKind::Demoted),
            ("ERR Error running script: @user_script:1: -READONLY You can't", ErrorKind::Demoted),
            ("MASTERDOWN Link with MASTER is down", ErrorKind::Demoted),
            ("OOM command not allowed when used memory > 'maxmemory'.", ErrorKind::Full),
            ("ERR Out of memory", ErrorKind::Full),
            ("ERR DB capacity quota exceeded", ErrorKind::Full),
            ("ERR max requests limit exceeded. Limit: 500000", ErrorKind::Full),
            ("ERR max concurrent connections exceeded", ErrorKind::Other),
            ("ERR the key MOVED", ErrorKind::Other),
        ] {
            assert_eq!(ErrorKind::of(error), kind, "{error}");
        }
    }

    #[test]
    fn an_error_that_may_follow_a_write_is_no_rejection() {
        for (error, expected) in [
            ("ERR Script attempted to access a non local key in a cluster node", true),
            ("ERR Script attempted to access keys that do not hash to the same slot", true),
            ("ERR Lua scripts without any input keys are not supported", true),
            ("ERR script tried accessing undeclared key", true),
            ("LOADING Redis is loading the dataset in memory", true),
            ("ERR Connection timed out", false),
        ] {
            assert_eq!(is_rejection(error), expected, "{error}");
        }
    }
}
