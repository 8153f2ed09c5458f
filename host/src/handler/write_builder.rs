//! Builds a [`Write`] from a handler's arguments, sharing an earlier write's form where it can.

use std::{str::Utf8Error, sync::Arc};

use smallvec::SmallVec;

use crate::model::{Action, Contract, Form, Mirrored, Part, Purpose, Value, Write};

/// The size of a [`FormCache`]: more than most handlers use, and few enough for a linear search.
const FORMS_KEPT: usize = 16;

/// A write under construction. Its names stay bytes in the handler's memory, because a name that
/// equals a cached one needs neither a UTF-8 check nor a copy.
pub struct WriteBuilder<'a> {
    contract: Contract,
    table: &'a [u8],
    action: Action,
    parts: SmallVec<[(&'a [u8], Purpose); 16]>,
    pub values: Vec<Value>,
    pub mirrored: Option<Mirrored>,
}

/// The forms that an instance of a handler has created most recently, the oldest first.
#[derive(Default)]
pub struct FormCache(Vec<Arc<Form>>);

impl<'a> WriteBuilder<'a> {
    pub fn new(contract: Contract, table: &'a [u8], action: Action, parts: usize) -> Self {
        let values = Vec::with_capacity(parts);
        Self { contract, table, action, parts: SmallVec::new(), values, mirrored: None }
    }

    /// Ends a part, whose values the caller has just pushed to `values`.
    pub fn end_part(&mut self, column: &'a [u8], purpose: Purpose) {
        self.parts.push((column, purpose));
    }

    pub fn finish(self, FormCache(known): &mut FormCache) -> Result<Write, Utf8Error> {
        let form = match known.iter().rfind(|form| self.matches(form)) {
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

    fn matches(&self, Form { contract, table, action, parts, mirrored }: &Form) -> bool {
        let known = parts.iter().map(|part| (part.column.as_bytes(), part.purpose));
        (self.action, self.parts.len(), self.table) == (*action, parts.len(), table.as_bytes())
            && self.contract == *contract
            && self.mirrored == *mirrored
            && known.eq(self.parts.iter().copied())
    }

    fn form(&self) -> Result<Form, Utf8Error> {
        let part =
            |&(column, purpose)| Ok(Part { column: str::from_utf8(column)?.into(), purpose });
        Ok(Form {
            contract: self.contract,
            table: str::from_utf8(self.table)?.into(),
            action: self.action,
            parts: self.parts.iter().map(part).collect::<Result<_, _>>()?,
            mirrored: self.mirrored.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Comparison, Condition, Fallback, Rule};

    type Named<'a> = (&'a [u8], Purpose);

    fn form(
        forms: &mut FormCache,
        table: &str,
        action: Action,
        parts: &[Named],
    ) -> Option<Arc<Form>> {
        let mut builder = WriteBuilder::new(Contract::V0_2, table.as_bytes(), action, 0);
        parts.iter().for_each(|(column, purpose)| builder.end_part(column, *purpose));
        Some(builder.finish(forms).ok()?.form)
    }

    fn when(test: Comparison, operands: u32, otherwise: Fallback) -> Named<'static> {
        (b"a", Purpose::Condition(Condition { test, operands, otherwise }))
    }

    #[test]
    fn writes_share_a_form_only_if_they_differ_in_nothing_but_values() {
        use {Action::*, Fallback::*};
        let key: Named = (b"a", Purpose::Key);
        let cases: [(&str, Action, &[Named]); _] = [
            ("t", Upsert, &[key]),
            ("u", Upsert, &[key]),
            ("t", Insert { if_exists: Ignore }, &[key]),
            ("t", Insert { if_exists: SkipEvent }, &[key]),
            ("t", Update { if_absent: Ignore }, &[key]),
            ("t", Upsert, &[]),
            ("t", Upsert, &[key, key]),
            ("t", Upsert, &[(b"b", Purpose::Key)]),
            ("t", Upsert, &[(b"a", Purpose::Value(Rule::Set))]),
            ("t", Upsert, &[(b"a", Purpose::Value(Rule::Least))]),
            ("t", Upsert, &[when(Comparison::OneOf, 1, Ignore)]),
            ("t", Upsert, &[when(Comparison::NoneOf, 1, Ignore)]),
            ("t", Upsert, &[when(Comparison::OneOf, 2, Ignore)]),
            ("t", Upsert, &[when(Comparison::OneOf, 1, SkipEvent)]),
        ];
        let mut forms = FormCache::default();
        let [first, again] = [(); 2].map(|()| {
            cases.map(|(table, action, parts)| form(&mut forms, table, action, parts).unwrap())
        });
        for (index, one) in first.iter().enumerate() {
            let shared: Vec<_> =
                (0..again.len()).filter(|&at| Arc::ptr_eq(one, &again[at])).collect();
            assert_eq!(shared, [index]);
        }
    }

    #[test]
    fn few_forms_are_kept_and_none_with_a_name_that_is_no_text() {
        let mut forms = FormCache::default();
        assert_eq!(form(&mut forms, "t", Action::Upsert, &[(b"\xff", Purpose::Key)]), None);
        for table in 0..100 {
            form(&mut forms, &table.to_string(), Action::Upsert, &[]).unwrap();
        }
        assert_eq!((forms.0.len(), &*forms.0[0].table), (FORMS_KEPT, "84"));
    }
}
