//! Why the metadata service refuses a call.

/// Why a pod's call is refused. HTTP and gRPC each choose their status by the variant.
///
/// Every text is a constant, so none can quote the request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum MetadataError {
    #[error("{0}")]
    BadRequest(&'static str),
    /// The caller has not shown that it is a live pod of a lease.
    #[error(
        "{0}. From a pod of the lease, this works:\n\
         wget -qO- --header \"Authorization: Bearer $(cat $AKASH_PROVIDER_METADATA_TOKEN_FILE)\" $AKASH_PROVIDER_METADATA_URL/v1/self"
    )]
    Unauthenticated(&'static str),
    #[error("{0}")]
    NotFound(&'static str),
    /// The caller is over the limit that is named.
    #[error("this lease is over its limit of {0}; slow down, or wait for a change with `?wait=30s` instead of polling")]
    OverLimit(&'static str),
    /// The service cannot answer yet, and soon may.
    #[error("{0}; try again in a second")]
    NotYet(&'static str),
    /// The caller has asked for all of its peers, and some are not there.
    #[error("not every expected pod was there in time; wait longer with `wait=`")]
    PeersMissing,
    /// The caller has asked for a notice, and there is none.
    #[error("there was no notice in time; ask again")]
    NoNotice,
    #[error("the provider has not read this deployment from the chain yet; try again, or wait with `?wait=30s`")]
    ChainUnread,
    #[error("the provider has no key for identity tokens yet; try again in a second")]
    NoKey,
    #[error("this lease has had too many new identity tokens in this minute; ask for fewer audiences")]
    TooManyTokens,
}

impl MetadataError {
    /// Whether a call that may wait does so, as a change of the lease can end the error.
    pub fn is_worth_waiting_out(&self) -> bool {
        matches!(self, Self::PeersMissing | Self::NoNotice | Self::ChainUnread | Self::NoKey)
    }
}
