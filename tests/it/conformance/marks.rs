//! Rows that are marked as deleted, and their removal after a delay.

use std::time::Duration;

use semel::settings::TableSettings;

use super::*;

const LONG: Duration = Duration::from_hours(1);

fn mark(id: Value, gone: Value) -> Item {
    let (key, values) = (vec![Field::new("id", id)], vec![Field::new("gone", gone)]);
    event(&uuid::Uuid::new_v4().to_string(), Write { key, values, ..put(0, 0) })
}

/// The time is long past, as in a backlog.
fn erase(id: i64) -> Item {
    mark(Value::Integer(id), Value::Time(0))
}

impl Db {
    async fn with_marks(&mut self, key: &str) {
        let sql = format!(
            "DROP TABLE items; CREATE TABLE items (id {key} PRIMARY KEY, gone timestamptz)"
        );
        self.store.run_script(&sql).await.unwrap();
        self.reopen("gone", Some(LONG)).await;
    }

    async fn reopen(&mut self, deleted: &str, remove_after: Option<Duration>) {
        let deleted = Some(deleted.into());
        let items = TableSettings { deleted, remove_after, ..TableSettings::default() };
        self.settings.tables = [("items".into(), items)].into();
        self.store = Store::open(&self.settings).await.unwrap();
    }

    /// Removes what is due under this delay, and returns the numbers of marked, overdue and refused rows.
    async fn remove(&mut self, after: Option<Duration>) -> [u64; 3] {
        self.reopen("gone", after).await;
        let mut remover = self.store.removers().remove(0);
        while remover.remove_some().await.unwrap() {}
        let table = self.store.marked_tables(1_000).await.unwrap().remove(0);
        [table.marked, table.overdue, table.refused]
    }

    async fn ids(&self) -> Json {
        self.items().await.as_array().unwrap().iter().map(|row| row[0].clone()).collect()
    }
}

#[test]
fn only_a_row_that_a_write_marked_long_enough_ago_and_that_is_still_marked_is_removed() {
    on_each_database(async |mut db| {
        db.with_marks("bigint").await;
        db.commit(&[erase(1), erase(2), erase(3), mark(Value::Integer(2), Value::Null)]).await;
        let by_others = "UPDATE items SET gone = NULL WHERE id = 3;
                         INSERT INTO items VALUES (4, '2000-01-01T00:00:00Z')";
        db.store.run_script(by_others).await?;

        assert_eq!(db.remove(Some(LONG)).await, [2, 0, 0]);
        assert_eq!(db.remove(None).await, [2, 0, 0]);
        assert_eq!(db.ids().await, json!([1, 2, 3, 4]));
        assert_eq!(db.remove(Some(Duration::ZERO)).await, [0, 0, 0]);
        assert_eq!(db.ids().await, json!([2, 3, 4]));
        Ok(())
    });
}

#[test]
fn row_that_a_foreign_key_holds_is_reported_and_keeps_no_other() {
    on_each_database(async |mut db| {
        db.with_marks("bigint").await;
        db.commit(&Vec::from_iter((0..250).map(erase))).await;
        let holders = "CREATE TABLE holders (item bigint REFERENCES items); INSERT INTO holders VALUES (0), (77)";
        db.store.run_script(holders).await?;

        assert_eq!(db.remove(Some(Duration::ZERO)).await, [2, 2, 2]);
        assert_eq!(db.ids().await, json!([0, 77]));
        let refusal = db.store.marked_tables(9).await?.remove(0).refusal.unwrap();
        assert!(refusal.reason.to_lowercase().contains("foreign key"), "{refusal:?}");
        Ok(())
    });
}

#[test]
fn marked_row_is_found_again_whatever_the_type_and_the_spelling_of_its_key() {
    let text = |text: &str| Value::Text(text.into());
    let long = String::from_iter((0..70).map(|_| uuid::Uuid::new_v4().to_string()));
    on_each_database(async |mut db| {
        for (declared, key, respelt) in [
            ("text", text("it's \"é\""), None),
            ("text", text(&long), None),
            ("numeric", text("1.50"), Some(text("1.5"))),
            ("uuid", text("36F675CC81E74EF5A8E25D940ED90475"), None),
            ("timestamptz", Value::Time(1), Some(text("1970-01-01T01:00:00.000001+01:00"))),
            ("bytea", Value::Bytes([0, 255].into()), None),
            ("boolean", Value::Boolean(true), None),
            ("float8", Value::Float(0.1 + 0.2), None),
            ("char(4)", text("a"), Some(text("a "))),
            ("money", text("1.25"), None),
            ("text[]", Value::Json(r#"["a b"]"#.into()), None),
        ] {
            db.with_marks(declared).await;
            let respelt = respelt.unwrap_or(key.clone());
            db.commit(&[mark(key, Value::Time(0)), mark(respelt, Value::Time(0))]).await;
            assert_eq!(db.remove(Some(LONG)).await, [1, 0, 0], "{declared}");
            assert_eq!(db.remove(Some(Duration::ZERO)).await, [0, 0, 0], "{declared}");
            assert_eq!(db.ids().await, json!([]), "{declared}");
        }
        Ok(())
    });
}

#[test]
fn column_that_cannot_hold_a_mark_is_refused_with_the_reason() {
    on_each_database(async |mut db| {
        let table = "DROP TABLE items;
            CREATE TABLE items (id date PRIMARY KEY, n bigint, gone boolean, seen timestamptz NOT NULL)";
        db.store.run_script(table).await?;
        for (column, reason) in [
            ("Gone", "Did you mean `gone`?"),
            ("n", "no timestamp, date or boolean"),
            ("seen", "every row would be marked"),
            ("id", "Name a column that"),
        ] {
            db.reopen(column, Some(Duration::ZERO)).await;
            let error = db.store.check_tables(&db.tables).await.unwrap_err().to_string();
            assert!(error.contains("`deleted` in [tables.") && error.contains(reason), "{error}");
        }
        Ok(())
    });
}
