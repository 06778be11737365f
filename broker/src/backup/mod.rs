//! Backups: the archive, how a broker streams one, and how one becomes a data directory again.

mod archive;
mod restore;
mod stream;

pub(crate) use self::archive::unpack;
pub(crate) use self::restore::restore;
pub(crate) use self::stream::stream;

/// The reply header that says about how many bytes will follow. The exact count is known only at the end.
pub(crate) const SIZE_HEADER: &str = "weir-approximate-size";
