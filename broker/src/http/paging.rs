//! Pagination. A cursor is the sort key of a page's last item, so items that come or go meanwhile do not shift the
//! pages.

use axum::extract::{FromRequestParts, Query};
use data_encoding::BASE64URL_NOPAD;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{MAX_LIMIT, Page};
use weir_model::Offset;

use super::error::{ApiError, Result};

const DEFAULT_LIMIT: usize = 100;

/// An item's unique position in its list: a rank, and then two names.
pub(super) type SortKey<'a> = (u64, &'a str, &'a str);

pub(super) fn largest_first(count: u64) -> u64 {
    u64::MAX - count
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    /// The most items to return.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

impl PageQuery {
    pub(super) fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(ApiError::bad_request(format_args!("limit must be from 1 to {MAX_LIMIT}"))),
        }
    }

    pub(super) fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }

    /// For a list in the order of offsets, whose cursor is the offset to go on from.
    pub(super) fn offset(&self) -> Result<Option<Offset>> {
        self.cursor.as_deref().map(|cursor| cursor.parse().map(Offset).map_err(|_| bad_cursor())).transpose()
    }

    /// The page that was asked for, of `items` in any order.
    pub(super) fn page<T>(&self, mut items: Vec<T>, sort_key: impl Fn(&T) -> SortKey<'_>) -> Result<Page<T>> {
        let (limit, total) = (self.limit()?, items.len() as u64);
        if let Some((rank, first, second)) = self.cursor.as_deref().map(decode).transpose()? {
            items.retain(|item| sort_key(item) > (rank, &first, &second));
        }
        let order = |a: &T, b: &T| sort_key(a).cmp(&sort_key(b));
        let has_more = items.len() > limit;
        if has_more {
            items.select_nth_unstable_by(limit, order);
            items.truncate(limit);
        }
        items.sort_unstable_by(order);
        let next = items.last().filter(|_| has_more).map(|last| encode(sort_key(last)));
        Ok(Page { items, next, total })
    }
}

fn encode(sort_key: SortKey<'_>) -> String {
    BASE64URL_NOPAD.encode(&serde_json::to_vec(&sort_key).expect("a place is plain data"))
}

fn decode(cursor: &str) -> Result<(u64, String, String)> {
    let json = BASE64URL_NOPAD.decode(cursor.as_bytes()).ok();
    json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(bad_cursor)
}

pub(super) fn bad_cursor() -> ApiError {
    ApiError::bad_request("the cursor is not the `next` of a page of this list")
}
