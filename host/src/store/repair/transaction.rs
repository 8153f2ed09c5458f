//! Compares rows with what they should hold, and updates those columns for which that is proven.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};

use super::{
    ProblemCause, RowHistory, RowResult, Scope,
    expected::{ExpectedRow, applied, expect},
};
use crate::{
    model::{Checkpoints, Message, Write},
    store::{
        GroupContext, Item, RowChange, Store, StoredClaim,
        catalogue::{Catalogue, Table},
        database::{DbError, DbErrorKind, PooledSession},
        values::Cell,
        writes::{Change, ChangeSet, ColumnChange, Plan, Shape, row_write::RowWrite},
    },
};

const CLAIMS_AT_ONCE: usize = 10_000;
const CHANGES_VERSION: &str = "a trigger changes the row's version";

/// Repairs the tables of one group.
pub struct Repairer<'a> {
    store: &'a Store,
    context: GroupContext<'a>,
    catalogue: Catalogue,
}

/// One transaction of a repair.
pub struct RepairTransaction<'a> {
    repairer: &'a Repairer<'a>,
    session: PooledSession<'a>,
}

/// Some values of one row, by column.
#[derive(Clone)]
struct RowValues<'a> {
    /// The row's index among those of the transaction.
    row: usize,
    write: &'a RowWrite,
    values: BTreeMap<usize, Option<&'a str>>,
}

/// Rows that have values for the same columns of a table, and so share a statement.
struct RowSet<'a> {
    table: &'a Table,
    shape: Shape,
    /// The [`RowValues::row`] of each change.
    rows: Vec<usize>,
    changes: Vec<Change<'a>>,
}

impl<'a> Repairer<'a> {
    pub async fn new(store: &'a Store, context: GroupContext<'a>) -> Result<Self> {
        let mut session = store.session().await?;
        let catalogue = Catalogue::read(&mut *session, context.tables, &store.tables).await?;
        Ok(Self { store, context, catalogue })
    }

    /// Begins a transaction beside the group's batches, in which nothing is to be changed.
    pub async fn begin_reading(&self) -> Result<RepairTransaction<'_>> {
        let mut session = self.store.session().await?;
        session.begin().await?;
        Ok(RepairTransaction { repairer: self, session })
    }

    /// Begins a transaction during which the group commits nothing else.
    pub async fn begin(&self) -> Result<RepairTransaction<'_>> {
        let (mut session, catalogue) = (self.store.session().await?, &self.catalogue);
        session.begin_alone(self.context.group).await?;
        if let Some(pause) =
            session.pauses(Some(self.context.group)).await?.iter().find(|it| !it.is_plain_pause())
        {
            bail!("`semel {}` of the group has not finished", pause.command);
        }
        let fingerprint = session.fingerprint(&catalogue.names, &catalogue.dependencies).await?;
        ensure!(fingerprint == catalogue.fingerprint, "a table's definition has changed");
        if catalogue.tables.iter().any(|table| table.defers_checks) {
            session.defer_checks(false).await?;
        }
        Ok(RepairTransaction { repairer: self, session })
    }
}

impl RepairTransaction<'_> {
    pub async fn checkpoints(&mut self) -> Result<Checkpoints> {
        Ok(self.session.checkpoints(self.repairer.context.group).await?)
    }

    pub async fn claims(&mut self, ids: Vec<&str>) -> Result<HashMap<String, StoredClaim>> {
        let mut claims = HashMap::default();
        for ids in ids.chunks(CLAIMS_AT_ONCE) {
            claims
                .extend(self.session.stored_claims(self.repairer.context.group, ids.into()).await?);
        }
        Ok(claims)
    }

    /// Returns each item's writes, or why it has none.
    pub async fn row_writes(
        &mut self,
        items: &[Item],
    ) -> Result<Vec<Result<Vec<RowWrite>, String>>> {
        let writes = items.iter().map(|item| item.writes.as_deref().unwrap_or_default());
        let (writes, mut most) = (Vec::<&[Write]>::from_iter(writes), items.len());
        let mut results = Vec::with_capacity(items.len());
        while let rest @ [_, ..] = &writes[results.len()..] {
            let events = &rest[..most.min(rest.len())];
            self.session.begin_savepoint().await?;
            let resolved =
                Plan::resolve(&mut *self.session, &self.repairer.catalogue, events).await;
            let resolved = unless_outage(resolved)?;
            self.session.end_savepoint(resolved.is_ok()).await?;
            match resolved {
                Ok((plan, broken)) => {
                    results.extend(broken.into_iter().enumerate().map(|(event, rule)| {
                        rule.map_or_else(|| Ok(plan.row_writes(event)), |it| Err(it.full().into()))
                    }));
                    most = most.saturating_mul(2);
                }
                Err(refusal) if events.len() == 1 => results.push(Err(refusal.full().into())),
                Err(_) => most = events.len() / 2,
            }
        }
        for (result, item) in results.iter_mut().zip(items) {
            if let Err(failure) = &item.writes {
                *result = Err(failure.reason.clone());
            }
        }
        Ok(results)
    }

    /// Returns the histories of those rows that a selected event writes.
    pub async fn selected<'h>(
        &mut self,
        rows: &[&'h RowHistory],
        scope: &Scope,
    ) -> Result<Vec<&'h RowHistory>> {
        let claims = self.claims_of(rows).await?;
        let is_selected =
            |row: &&RowHistory| applied(row, &claims, scope).iter().any(|it| it.is_selected);
        Ok(rows.iter().copied().filter(is_selected).collect())
    }

    /// Repairs the rows, and returns a result for each. Their histories must reach the checkpoints.
    pub async fn repair(&mut self, rows: &[&RowHistory], scope: &Scope) -> Result<Vec<RowResult>> {
        let (claims, tables) = (self.claims_of(rows).await?, &self.repairer.catalogue.tables);
        let (mut results, mut expected) = (Vec::new(), BTreeMap::<usize, ExpectedRow>::new());
        for (row, history) in rows.iter().enumerate() {
            let write = &history[0].write;
            let table = &tables[write.table];
            let key = change_of(table, &write.key, &BTreeMap::new())?.describe_key(table);
            results.push(RowResult { table: table.name.clone(), key, ..RowResult::default() });
            if let Some(values) = expect(table, &applied(history, &claims, scope), scope) {
                expected.insert(row, values);
            }
        }

        let probes = expected.iter().map(|(&row, ExpectedRow { columns, versions, .. })| {
            let columns = columns.iter().map(|(column, it)| (*column, it.text.as_deref()));
            let versions = versions.iter().map(|(column, text)| (*column, Some(*text)));
            RowValues { row, write: &rows[row][0].write, values: columns.chain(versions).collect() }
        });
        let mut probes = Vec::from_iter(probes);
        let marks = self.lock(&probes).await?;
        probes.retain(|RowValues { row, .. }| {
            let (expected, result) = (&expected[row], &mut results[*row]);
            match marks.get(row) {
                Some(false) => return true,
                Some(true) if !expected.may_be_marked => {
                    result.problems.push((None, ProblemCause::Mark))
                }
                None if expected.should_exist && !expected.may_be_marked => {
                    result.problems.push((None, ProblemCause::Absent));
                }
                _ => result.is_removed = true,
            }
            false
        });

        let mut differing = self.compare(&probes).await?;
        let (mut updates, mut events) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        for probe in &probes {
            let (row, table) = (probe.row, &tables[probe.write.table]);
            let (expected, result) = (&expected[&row], &mut results[row]);
            let differing = differing.remove(&row).unwrap_or_default();
            let (mut update, mut columns) =
                (RowValues { values: BTreeMap::new(), ..*probe }, Vec::new());
            let differs =
                |column: usize| differing.iter().find(|it| it.column == table.columns[column].name);
            for (&column, expected) in &expected.columns {
                let Some(change) = differs(column) else { continue };
                match &expected.proof {
                    Ok(proof) if differs(proof.version_column).is_none() => {
                        update.values.insert(column, expected.text.as_deref());
                        events.entry(row).or_default().push(proof.event_id);
                        columns.push(change.clone());
                    }
                    proof => {
                        let problem =
                            proof.as_ref().err().cloned().unwrap_or(ProblemCause::OtherVersion);
                        result.problems.push((Some(change.column.clone()), problem));
                    }
                }
            }
            if !columns.is_empty() {
                let (table, key) = (result.table.clone(), result.key.clone());
                result.change = Some(RowChange { table, key, columns, ..RowChange::default() });
                let mut versions = probe.clone();
                versions.values.retain(|column, _| {
                    expected.versions.contains_key(column) && differs(*column).is_none()
                });
                updates.push((update, versions));
            }
        }

        for (row, refusal) in self.update(&updates).await? {
            events.remove(&row);
            results[row].change = None;
            results[row].problems.push((None, ProblemCause::Refused(refusal)));
        }
        let events = Vec::from_iter(HashSet::from_iter(events.into_values().flatten()));
        self.session.record_repair(&self.repairer.context, events).await?;
        Ok(results)
    }

    /// Commits, or else rolls back.
    pub async fn end(mut self, commits: bool) -> Result<()> {
        match commits {
            true => self.session.commit().await?,
            false => self.session.rollback().await,
        }
        Ok(())
    }

    async fn claims_of(&mut self, rows: &[&RowHistory]) -> Result<HashMap<String, StoredClaim>> {
        let ids = HashSet::from_iter(rows.iter().copied().flatten().map(|it| &*it.event_id));
        self.claims(Vec::from_iter(ids)).await
    }

    /// Locks the rows, and returns for each that exists whether it is marked as deleted.
    async fn lock(&mut self, rows: &[RowValues<'_>]) -> Result<HashMap<usize, bool>> {
        let keys =
            Vec::from_iter(rows.iter().map(|it| RowValues { values: BTreeMap::new(), ..*it }));
        let mut marks = HashMap::default();
        for set in by_shape(&self.repairer.catalogue, &keys)? {
            let found = self.session.lock_and_test_rows(&set.change_set()).await?;
            marks.extend(found.into_iter().map(|(index, it)| (set.rows[index], it.is_marked)));
        }
        Ok(marks)
    }

    /// Makes the updates, each of which comes with the versions that its row must keep. Returns the
    /// rows that the database refuses, which are found by halving.
    async fn update(
        &mut self,
        updates: &[(RowValues<'_>, RowValues<'_>)],
    ) -> Result<Vec<(usize, Message)>> {
        let (mut parts, mut refused) = (vec![updates], Vec::new());
        while let Some(part @ [(first, _), ..]) = parts.pop() {
            let (values, versions): (Vec<_>, Vec<_>) = part.iter().cloned().unzip();
            self.session.begin_savepoint().await?;
            let mut result = unless_outage(self.write(&values).await)?;
            if result.is_ok() && !self.compare(&versions).await?.is_empty() {
                result = Err(CHANGES_VERSION.into());
            }
            self.session.end_savepoint(result.is_ok()).await?;
            match result {
                Ok(()) => {}
                Err(refusal) if part.len() == 1 => refused.push((first.row, refusal)),
                Err(_) => parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2))),
            }
        }
        Ok(refused)
    }

    /// Sets the values in the rows, with one statement for each shape.
    async fn write(&mut self, rows: &[RowValues<'_>]) -> Result<(), DbError> {
        for set in by_shape(&self.repairer.catalogue, rows)? {
            self.session.update_rows(&set.change_set()).await?;
        }
        Ok(())
    }

    /// Returns the columns whose stored values differ from these, by row.
    async fn compare(
        &mut self,
        rows: &[RowValues<'_>],
    ) -> Result<HashMap<usize, Vec<ColumnChange>>, DbError> {
        let mut differing = HashMap::default();
        for set in by_shape(&self.repairer.catalogue, rows)? {
            let compared = self.session.compare_rows(&set.change_set()).await?;
            let compared = compared.into_iter().filter(|(_, columns)| !columns.is_empty());
            differing.extend(compared.map(|(index, columns)| (set.rows[index], columns)));
        }
        Ok(differing)
    }
}

impl RowSet<'_> {
    fn change_set(&self) -> ChangeSet<'_> {
        ChangeSet { table: self.table, shape: &self.shape, changes: self.changes.iter().collect() }
    }
}

/// Separates the database's refusal of some data from any other error.
fn unless_outage<T>(result: Result<T, DbError>) -> Result<Result<T, Message>, DbError> {
    match result {
        Err(DbError { kind: DbErrorKind::Data | DbErrorKind::DataOrRace, message, .. }) => {
            Ok(Err(message))
        }
        other => other.map(Ok),
    }
}

fn by_shape<'a>(
    catalogue: &'a Catalogue,
    rows: &[RowValues<'a>],
) -> Result<Vec<RowSet<'a>>, DbError> {
    let mut sets = BTreeMap::new();
    for RowValues { row, write, values } in rows {
        let (table, columns) = (&catalogue.tables[write.table], || values.keys().copied());
        let set = sets.entry((write.table, Vec::from_iter(columns()))).or_insert_with(|| {
            let shape = Shape::of_key(write.table, &table.key, true).setting(columns());
            RowSet { table, shape, rows: Vec::new(), changes: Vec::new() }
        });
        set.rows.push(*row);
        set.changes.push(change_of(table, &write.key, values)?);
    }
    Ok(sets.into_values().collect())
}

fn change_of<'a>(
    table: &Table,
    key: &'a [String],
    values: &BTreeMap<usize, Option<&'a str>>,
) -> Result<Change<'a>, DbError> {
    let key = table.key.iter().zip(key.iter().map(|text| Some(text.as_str())));
    let cells =
        key.chain(values.iter().map(|(column, text)| (column, *text))).map(|(column, text)| {
            text.map(|text| Cell::of_stored(text, &table.columns[*column].kind)).transpose()
        });
    let cells = cells.collect::<Result<_, _>>();
    cells.map(Change::of_cells).map_err(|message| DbError::new(DbErrorKind::Data, message))
}
