//! Lists in pages. A cursor is the place of a page's last item, so what comes and goes meanwhile shifts nothing.

use data_encoding::BASE64URL_NOPAD;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_core::Offset;

use super::error::{Error, Result};
use super::model::{MAX_LIMIT, Page};

const DEFAULT_LIMIT: usize = 100;

/// Where an item stands in its list, and no other does: a rank, and then two names.
pub(super) type Place<'a> = (u64, &'a str, &'a str);

pub(super) fn largest_first(count: u64) -> u64 {
    u64::MAX - count
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The most items to return.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

impl Paging {
    pub(super) fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(Error::bad_request(format_args!("limit must be from 1 to {MAX_LIMIT}"))),
        }
    }

    /// For a list in the order of offsets, whose cursor is the offset to go on from.
    pub(super) fn offset(&self) -> Result<Option<Offset>> {
        self.cursor.as_deref().map(|cursor| cursor.parse().map(Offset).map_err(|_| bad_cursor())).transpose()
    }

    /// The page that was asked for, of `items` in any order.
    pub(super) fn page<T>(&self, mut items: Vec<T>, place: impl Fn(&T) -> Place<'_>) -> Result<Page<T>> {
        let (limit, total) = (self.limit()?, items.len() as u64);
        if let Some((rank, first, second)) = self.cursor.as_deref().map(decode).transpose()? {
            items.retain(|item| place(item) > (rank, &first, &second));
        }
        let order = |a: &T, b: &T| place(a).cmp(&place(b));
        let has_more = items.len() > limit;
        if has_more {
            items.select_nth_unstable_by(limit, order);
            items.truncate(limit);
        }
        items.sort_unstable_by(order);
        let next = items.last().filter(|_| has_more).map(|last| encode(place(last)));
        Ok(Page { items, next, total })
    }
}

impl<T> Page<T> {
    /// Shows each item, leaving out any that has gone since it was listed.
    pub(super) fn show<U>(self, show: impl FnMut(T) -> Option<U>) -> Page<U> {
        Page { items: self.items.into_iter().filter_map(show).collect(), next: self.next, total: self.total }
    }
}

fn encode(place: Place<'_>) -> String {
    BASE64URL_NOPAD.encode(&serde_json::to_vec(&place).expect("a place is plain data"))
}

fn decode(cursor: &str) -> Result<(u64, String, String)> {
    let json = BASE64URL_NOPAD.decode(cursor.as_bytes()).ok();
    json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(bad_cursor)
}

fn bad_cursor() -> Error {
    Error::bad_request("the cursor is not the `next` of a page of this list")
}
