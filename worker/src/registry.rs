//! Looks up builders, writers and task kinds by the type names in task JSON.

use std::collections::BTreeMap;

use blockx_common::{Result, bail, task::Lane, truncate_text};

pub const BLOCK_LANE: &[Lane] = &[Lane::Block];
pub const BUNDLE_LANE: &[Lane] = &[Lane::Bundle];
pub const ALL_LANES: &[Lane] = &Lane::ALL;

/// Returns the lanes that a worker with `profile` serves.
///
/// # Errors
/// Returns `Invalid` if `profile` is unknown.
pub fn get_profile_lanes(profile: &str) -> Result<&'static [Lane]> {
    match profile {
        "block" => Ok(BLOCK_LANE),
        "bundle" => Ok(BUNDLE_LANE),
        "all" => Ok(ALL_LANES),
        other => bail!("unknown worker profile {:?}; use block, bundle or all", truncate_text(other, 40)),
    }
}

/// An implementation of one type name.
#[derive(Clone, Copy)]
pub struct Registration<T> {
    type_name: &'static str,
    lanes: &'static [Lane],
    implementation: T,
}

impl<T> Registration<T> {
    /// Registers `implementation` as `type_name` in every worker that serves one of `lanes`.
    pub const fn new(type_name: &'static str, lanes: &'static [Lane], implementation: T) -> Self {
        Self { type_name, lanes, implementation }
    }

    /// Converts the implementation, and keeps the type name and the lanes.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Registration<U> {
        Registration::new(self.type_name, self.lanes, convert(self.implementation))
    }
}

/// The implementations that one worker has, by type name.
pub struct Registry<T>(BTreeMap<&'static str, T>);

impl<T: Copy> Registry<T> {
    /// Keeps the `registrations` that apply to one of `lanes`.
    ///
    /// # Errors
    /// Returns `Invalid` if two of them have the same type name.
    pub fn new(registrations: impl IntoIterator<Item = Registration<T>>, lanes: &[Lane]) -> Result<Self> {
        let mut implementations = BTreeMap::new();
        for registration in registrations {
            let is_served = registration.lanes.iter().any(|lane| lanes.contains(lane));
            if is_served && implementations.insert(registration.type_name, registration.implementation).is_some() {
                bail!("{} is registered twice", registration.type_name);
            }
        }
        Ok(Self(implementations))
    }

    /// Returns the implementation of `type_name`.
    ///
    /// # Errors
    /// Returns `Invalid`, with the registered type names, if there is none.
    pub fn get(&self, type_name: &str) -> Result<T> {
        let Some(implementation) = self.0.get(type_name) else {
            let registered_names: Vec<_> = self.0.keys().copied().collect();
            bail!(
                "type {:?} is not registered in this worker; the registered types are {}",
                truncate_text(type_name, 80),
                registered_names.join(", ")
            );
        };
        Ok(*implementation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicate_type_name_is_rejected() {
        let registrations = [Registration::new("a", BLOCK_LANE, 1), Registration::new("a", ALL_LANES, 2)];
        let error = Registry::new(registrations, BLOCK_LANE).err().unwrap();
        assert_eq!(error.message, "a is registered twice");
    }

    #[test]
    fn lookup_error_lists_the_type_names_of_the_served_lanes() {
        let registrations = [
            Registration::new("a", BLOCK_LANE, 1),
            Registration::new("b", BUNDLE_LANE, 2),
            Registration::new("c", ALL_LANES, 3),
        ];
        let registry = Registry::new(registrations, BLOCK_LANE).unwrap();
        assert_eq!(registry.get("c").unwrap(), 3);
        assert!(registry.get("b").unwrap_err().message.ends_with("types are a, c"));
    }
}
