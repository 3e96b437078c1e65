//! A Node's labels. A GPU node has a hundred, nearly all the same as its neighbour's, so each is stored once.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex, PoisonError, Weak},
};

use weak_table::WeakHashSet;

type Label = (String, String);

static IN_USE: LazyLock<Mutex<WeakHashSet<Weak<Label>>>> = LazyLock::new(Mutex::default);

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[Arc<Label>]>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|label| (label.0.as_str(), label.1.as_str()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .binary_search_by_key(&key, |label| &label.0)
            .ok()
            .map(|index| self.0[index].1.as_str())
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let share = |label: Label| {
            in_use.get(&label).unwrap_or_else(|| {
                let label = Arc::new(label);
                in_use.insert(label.clone());
                label
            })
        };
        Self(labels.into_iter().map(share).collect())
    }
}

/// Labels or annotations, however they are stored.
pub trait Lookup {
    fn lookup(&self, key: &str) -> Option<&str>;
}

impl Lookup for Labels {
    fn lookup(&self, key: &str) -> Option<&str> {
        self.get(key)
    }
}

impl Lookup for BTreeMap<String, String> {
    fn lookup(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}
