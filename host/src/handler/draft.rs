//! Makes a write out of a handler's arguments, with the form of an earlier write where that fits.

use std::{str::Utf8Error, sync::Arc};

use smallvec::SmallVec;

use crate::model::{Action, Form, Part, Purpose, Value, Write};

/// More than most handlers have, and few enough to search one by one.
const FORMS_KEPT: usize = 16;

/// Its names are still bytes: one that equals a known name need not be checked or copied.
pub struct Draft<'a> {
    table: &'a [u8],
    action: Action,
    parts: SmallVec<[(&'a [u8], Purpose); 16]>,
    pub values: Vec<Value>,
}

/// Those that an instance has used last, the oldest first.
#[derive(Default)]
pub struct Forms(Vec<Arc<Form>>);

impl<'a> Draft<'a> {
    /// The lists of fields that a write has, in the order of its parts.
    pub const FIELDS: [Purpose; 3] = [Purpose::Key, Purpose::Value, Purpose::Initial];

    pub fn new(table: &'a [u8], action: Action, parts: usize) -> Self {
        Self { table, action, parts: SmallVec::new(), values: Vec::with_capacity(parts) }
    }

    /// Ends the part whose values have just been added.
    pub fn name(&mut self, column: &'a [u8], purpose: Purpose) {
        self.parts.push((column, purpose));
    }

    pub fn finish(self, Forms(known): &mut Forms) -> Result<Write, Utf8Error> {
        let form = match known.iter().rfind(|form| self.has(form)) {
            Some(form) => form.clone(),
            None => {
                let form = Arc::new(self.form()?);
                known.drain(..known.len().saturating_sub(FORMS_KEPT - 1));
                known.push(form.clone());
                form
            }
        };
        Ok(Write { form, values: self.values.into() })
    }

    fn has(&self, Form { table, action, parts }: &Form) -> bool {
        let known = parts.iter().map(|part| (part.column.as_bytes(), part.purpose));
        (self.action, self.parts.len(), self.table) == (*action, parts.len(), table.as_bytes())
            && known.eq(self.parts.iter().copied())
    }

    fn form(&self) -> Result<Form, Utf8Error> {
        let part =
            |&(column, purpose)| Ok(Part { column: str::from_utf8(column)?.into(), purpose });
        Ok(Form {
            table: str::from_utf8(self.table)?.into(),
            action: self.action,
            parts: self.parts.iter().map(part).collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Condition, Fallback, Test};

    type Named<'a> = (&'a [u8], Purpose);

    fn form(forms: &mut Forms, table: &str, action: Action, parts: &[Named]) -> Option<Arc<Form>> {
        let mut draft = Draft::new(table.as_bytes(), action, 0);
        parts.iter().for_each(|(column, purpose)| draft.name(column, *purpose));
        Some(draft.finish(forms).ok()?.form)
    }

    fn when(test: Test, operands: u32, otherwise: Fallback) -> Named<'static> {
        (b"a", Purpose::Condition(Condition { test, operands, otherwise }))
    }

    #[test]
    fn writes_share_a_form_only_if_they_differ_in_nothing_but_values() {
        use {Action::*, Fallback::*};
        let key: Named = (b"a", Purpose::Key);
        let drafts: [(&str, Action, &[Named]); _] = [
            ("t", Upsert, &[key]),
            ("u", Upsert, &[key]),
            ("t", Insert { if_exists: Ignore }, &[key]),
            ("t", Insert { if_exists: SkipEvent }, &[key]),
            ("t", Update { if_absent: Ignore }, &[key]),
            ("t", Upsert, &[]),
            ("t", Upsert, &[key, key]),
            ("t", Upsert, &[(b"b", Purpose::Key)]),
            ("t", Upsert, &[(b"a", Purpose::Value)]),
            ("t", Upsert, &[when(Test::OneOf, 1, Ignore)]),
            ("t", Upsert, &[when(Test::NoneOf, 1, Ignore)]),
            ("t", Upsert, &[when(Test::OneOf, 2, Ignore)]),
            ("t", Upsert, &[when(Test::OneOf, 1, SkipEvent)]),
        ];
        let mut forms = Forms::default();
        let [first, again] = [(); 2].map(|()| {
            drafts.map(|(table, action, parts)| form(&mut forms, table, action, parts).unwrap())
        });
        for (place, one) in first.iter().enumerate() {
            let shared: Vec<_> =
                (0..again.len()).filter(|&at| Arc::ptr_eq(one, &again[at])).collect();
            assert_eq!(shared, [place]);
        }
    }

    #[test]
    fn few_forms_are_kept_and_none_with_a_name_that_is_no_text() {
        let mut forms = Forms::default();
        assert_eq!(form(&mut forms, "t", Action::Upsert, &[(b"\xff", Purpose::Key)]), None);
        for table in 0..100 {
            form(&mut forms, &table.to_string(), Action::Upsert, &[]).unwrap();
        }
        assert_eq!((forms.0.len(), &*forms.0[0].table), (FORMS_KEPT, "84"));
    }
}
