//! The definition of a durable queue.

use serde_json::Value;
use weir_core::{QueueDefinition, QueueOverrides};
use weir_model::{Mode, Overflow, QueueArguments, QueueName, QuotedText};

use super::settings::{check_for_queue, filters, with_queue_settings, written};
use super::{Checked, JsonObject, Object, host_or_default, if_set, tables, unless_default_host, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::{self, TopicFilter};

#[derive(Clone, Debug)]
pub struct Queue {
    pub name: QueueName,
    pub virtual_host: String,
    /// If unset, a new queue is classic and an existing one stays as it is.
    pub mode: Option<Mode>,
    /// What a client has declared it with, if one has.
    pub arguments: Option<QueueArguments>,
    pub settings: QueueOverrides,
}

with_queue_settings! {
    struct QueueSection {
        #[serde(deserialize_with = "scalars::queue_name")]
        name: QueueName,
        #[serde(default, deserialize_with = "scalars::name")]
        vhost: Option<String>,
        #[serde(default, deserialize_with = "scalars::queue_type")]
        r#type: Option<Mode>,
        #[serde(default, deserialize_with = "scalars::flag")]
        auto_delete: bool,
        arguments: Option<JsonObject>,
        topics: Option<Vec<TopicFilter>>,
    }
}

impl Checked for Queue {
    type Section = QueueSection;

    fn check(mut section: QueueSection) -> Result<Self, String> {
        let mut settings = section.take_overrides()?;
        settings.topics = filters(section.topics);
        let table = section.arguments.or(section.auto_delete.then(JsonObject::new));
        let arguments = table.map(|table| read_arguments(&table, section.auto_delete)).transpose()?;
        let declared_mode = arguments.as_ref().and_then(|it| it.mode);
        if declared_mode.zip(section.r#type).is_some_and(|(declared, mode)| declared != mode) {
            return Err("type and x-queue-type differ".into());
        }
        let (mode, virtual_host) = (section.r#type.or(declared_mode), host_or_default(section.vhost));
        check_for_queue(&settings, mode, &virtual_host)?;
        Ok(Self { name: section.name, virtual_host, mode, arguments, settings })
    }
}

fn read_arguments(table: &JsonObject, auto_delete: bool) -> Result<QueueArguments, String> {
    if let Some(unknown) = table.keys().find(|name| !QueueArguments::knows(name)) {
        return Err(format!("arguments: a queue has no argument {}", QuotedText::from(unknown.as_str())));
    }
    let table = tables::from_json(table);
    let arguments =
        QueueArguments::parse(tables::values(&table)).map(|parsed| QueueArguments { auto_delete, ..parsed });
    arguments.and_then(|it| it.check().map(|()| it)).map_err(|refusal| format!("arguments: {refusal}"))
}

impl Queue {
    pub(crate) fn of(virtual_host: &str, name: QueueName, definition: &QueueDefinition) -> Self {
        // A client may declare a durable queue as transient. It declares it again wherever the queue is applied.
        let arguments = definition.arguments.as_deref().filter(|it| !it.transient).cloned();
        let (mode, settings) = (Some(definition.mode), definition.settings());
        Self { name, virtual_host: virtual_host.to_owned(), mode, arguments, settings }
    }

    /// Arguments with the names and types that a client gives them.
    pub fn arguments_json(arguments: &QueueArguments) -> JsonObject {
        tables::to_json(&arguments.to_table())
    }
}

impl Object for Queue {
    fn key(&self) -> Key {
        Key::new(Kind::Queue, &self.virtual_host, self.name.as_str())
    }

    fn to_json(&self) -> Value {
        // A queue may have had `refuse` before it became a stream, which drops its oldest whatever it says.
        let mut settings = self.settings.clone();
        settings.overflow.take_if(|&mut overflow| (self.mode, overflow) == (Some(Mode::Stream), Overflow::Refuse));
        let mut json = written(&settings);
        json.extend(without_nulls([
            ("name", self.name.as_str().into()),
            ("vhost", unless_default_host(&self.virtual_host)),
            ("type", self.mode.map(|mode| mode.to_string()).into()),
            ("auto_delete", if_set(self.arguments.as_ref().is_some_and(|it| it.auto_delete))),
            ("arguments", self.arguments.as_ref().map(Self::arguments_json).into()),
        ]));
        json.into()
    }
}
