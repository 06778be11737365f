//! A set of objects: the shared sections of a configuration file, or what `weir apply` is given.

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use crate::key::{Command, DEFAULT_HOST, Key, Kind};
use crate::objects::{Object, SectionVisitor, VirtualHost};

#[derive(Clone, Default)]
pub struct Document {
    commands: Vec<Command>,
}

impl Document {
    /// Adds a list, which is called `section` in errors.
    pub fn add_list<T>(&mut self, section: &'static str, list: Option<List<T>>) {
        let commands = list.into_iter().flat_map(|List(commands, _)| commands).enumerate();
        self.commands.extend(commands.map(|(index, command)| Command { place: Some((section, index)), ..command }));
    }

    pub fn add_virtual_hosts(&mut self, hosts: Vec<VirtualHost>) {
        let mut seen = HashSet::from([DEFAULT_HOST]);
        self.commands.extend(hosts.iter().filter(|host| seen.insert(&host.0)).map(Object::put));
    }

    pub fn add(&mut self, object: &impl Object) {
        self.commands.push(object.put());
    }

    /// Adds a section of settings. One that has only defaults is the same as none.
    pub fn add_settings(&mut self, object: &impl Object) {
        let command = object.put();
        self.commands.push(Command { text: command.text.filter(|text| &**text != "{}"), ..command });
    }

    pub fn set_allow_anonymous(&mut self, is_allowed: bool) {
        self.set_plain(Kind::AllowAnonymous, is_allowed.then_some(true));
        if !is_allowed {
            self.commands.push(Command::remove(Key::only(Kind::Anonymous)));
        }
    }

    /// Sets the one object of a kind that has no syntax of its own.
    pub fn set_plain(&mut self, kind: Kind, value: Option<impl Serialize>) {
        let text = value.map(|value| serde_json::json!(value).to_string().into());
        self.commands.push(Command { key: Key::only(kind), text, place: None });
    }

    /// One for each object, and a removal for each section that is spelled out as its default.
    pub fn commands(&self) -> &[Command] {
        &self.commands
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.objects().any(|(key, _)| key.kind == kind)
    }

    pub fn all<T: Object>(&self, kind: Kind) -> impl Iterator<Item = T> {
        self.objects().filter(move |(key, _)| key.kind == kind).filter_map(|(_, text)| T::read(text))
    }

    pub fn objects(&self) -> impl Iterator<Item = (&Key, &str)> {
        self.commands.iter().filter_map(|command| Some((&command.key, command.text.as_deref()?)))
    }

    /// The same objects as a configuration file's, whose queues are listed queues.
    #[must_use]
    pub fn into_file(mut self) -> Self {
        self.commands.retain(|command| command.text.is_some());
        self.commands.iter_mut().filter(|it| it.key.kind == Kind::Queue).for_each(|it| it.key.kind = Kind::ListedQueue);
        self
    }
}

impl FromIterator<(Key, String)> for Document {
    fn from_iter<I: IntoIterator<Item = (Key, String)>>(objects: I) -> Self {
        let put = |(key, text): (Key, String)| Command { key, text: Some(text.into()), place: None };
        Self { commands: objects.into_iter().map(put).collect() }
    }
}

/// A user's text has a password hash, and a bridge's a password, so those are left out.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(
                self.objects()
                    .map(|(key, text)| (key, (!matches!(key.kind, Kind::User | Kind::Bridge)).then_some(text))),
            )
            .finish()
    }
}

/// A list of objects. Each is checked while the reader is on it, so that an error names its line.
pub struct List<T>(Vec<Command>, PhantomData<T>);

impl<'de, T: Object> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_seq(Self(Vec::new(), PhantomData))
    }
}

impl<'de, T: Object> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(object) = list.next_element_seed(NewEntry::<T>(&mut keys, PhantomData))? {
            self.0.push(object.put());
        }
        Ok(self)
    }
}

/// An entry whose key is not among those before it.
struct NewEntry<'a, T>(&'a mut HashSet<Key>, PhantomData<T>);

impl<'de, T: Object> DeserializeSeed<'de> for NewEntry<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<T, D::Error> {
        let is_new =
            |it: &T| self.0.insert(it.key()).then_some(()).ok_or_else(|| format!("the {} is given twice", it.key()));
        yaml.deserialize_map(SectionVisitor(is_new, PhantomData))
    }
}
