//! Lists: filtering by name, sorting, paging and choosing columns.

use std::cmp::Ordering;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use weir_model::Regex;

use crate::http::error::{ApiError, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListQuery {
    /// With it, the answer is a page and not a bare list.
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    /// This and `sort_reverse` are on if they are `true`.
    use_regex: String,
    /// A key, with dots for those inside others.
    sort: String,
    sort_reverse: String,
    /// Such keys, with commas between them.
    columns: String,
}

impl ListQuery {
    /// `items` are in their usual order. Each is rendered only when it is needed, since there may be very many.
    pub(super) fn respond<T>(
        &self,
        mut items: Vec<T>,
        name_of: impl Fn(&T) -> &str,
        render: impl Fn(&T) -> Value,
    ) -> Result<Response> {
        let total = items.len();
        if self.use_regex == "true" {
            let regex =
                Regex::parse(&self.name).and_then(|it| it.check().map(|()| it)).map_err(ApiError::bad_request)?;
            items.retain(|item| regex.matches(name_of(item)));
        } else if !self.name.is_empty() {
            let wanted = self.name.to_lowercase();
            items.retain(|item| name_of(item).to_lowercase().contains(&wanted));
        }
        if !self.sort.is_empty() {
            let key = |item: &T| find(&render(item), &self.sort).cloned().unwrap_or_default();
            let mut keyed = Vec::from_iter(items.into_iter().map(|item| (key(&item), item)));
            keyed.sort_by(|(a, _), (b, _)| compare(a, b));
            items = keyed.into_iter().map(|(_, item)| item).collect();
        }
        if self.sort_reverse == "true" {
            items.reverse();
        }
        let shown = |item| self.with_columns(render(item));
        let text = match self.page {
            None => format!("[{}]", Vec::from_iter(items.iter().map(|item| shown(item).to_string())).join(",")),
            Some(page) => self.page_of(page, &items, total, shown)?.to_string(),
        };
        Ok(([(header::CONTENT_TYPE, "application/json")], text).into_response())
    }

    /// For a list whose items are small or few.
    pub(super) fn respond_with(&self, items: Vec<Value>) -> Result<Response> {
        self.respond(items, |item| item["name"].as_str().unwrap_or_default(), Value::clone)
    }

    fn page_of<'a, T>(
        &self,
        page: usize,
        items: &'a [T],
        total: usize,
        shown: impl Fn(&'a T) -> Value,
    ) -> Result<Value> {
        let size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(ApiError::bad_request(format_args!("page starts at 1, and page_size is 1 to {MAX_PAGE_SIZE}")));
        }
        let pages = items.len().div_ceil(size);
        if page > pages.max(1) {
            return Err(ApiError::bad_request(format_args!("page {page} is out of range: there are {pages}")));
        }
        let on_page = Vec::from_iter(items.iter().skip((page - 1) * size).take(size).map(shown));
        Ok(json!({
            "item_count": on_page.len(),
            "items": on_page,
            "page": page,
            "page_size": size,
            "page_count": pages,
            "filtered_count": items.len(),
            "total_count": total,
        }))
    }

    /// Whether the answer would have a top-level key.
    pub(super) fn wants(&self, key: &str) -> bool {
        self.columns.is_empty() || self.columns.split(',').any(|column| column.split('.').next() == Some(key))
    }

    pub(super) fn with_columns(&self, object: Value) -> Value {
        if self.columns.is_empty() {
            return object;
        }
        let mut chosen = json!({});
        for column in self.columns.split(',') {
            if let Some(value) = find(&object, column) {
                *column.split('.').fold(&mut chosen, |inside, key| &mut inside[key]) = value.clone();
            }
        }
        chosen
    }
}

fn find<'a>(object: &'a Value, dotted_key: &str) -> Option<&'a Value> {
    dotted_key.split('.').try_fold(object, |inside, key| inside.get(key))
}

/// What is neither a number nor text comes first.
fn compare(a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or(f64::NEG_INFINITY);
    a.as_str().cmp(&b.as_str()).then_with(|| number(a).total_cmp(&number(b)))
}
