//! A table as the log sees it: its columns, its partitions and what identifies a row.

use highwater_core::source::PlanRequest;
use highwater_core::{Error, Result};
use serde::Deserialize;

use super::definition::{Attribute, Definition, Part};
use super::preset::METADATA_COLUMNS;
use super::publication::Publication;
use super::readiness::Lack;
use crate::client::{Connection, quote};
use crate::options::Reading;
use crate::relation::{Index, Relation, TREE, Table};

/// From this version on, the log can have stored generated columns, and a replica identity must have none that it lacks.
pub(super) const LOGS_GENERATED_COLUMNS: u32 = 18;

const ATTRIBUTES: &str = "\
    SELECT a.attnum AS number, a.attname AS name, a.atttypid::bigint AS type_id, a.atttypmod AS modifier, \
        a.attisdropped AS is_dropped, a.attgenerated AS generated, \
        ARRAY(WITH RECURSIVE layer AS (SELECT a.atttypid AS oid UNION SELECT unnest(ARRAY[t.typelem, t.typbasetype]) \
                FROM pg_type t JOIN layer USING (oid)) \
            SELECT e.oid || '.' || e.xmin || ' ' || e.enumlabel FROM pg_enum e JOIN layer ON e.enumtypid = layer.oid \
            ORDER BY e.oid) AS labels, \
        EXISTS (SELECT FROM pg_attribute m JOIN tree ON m.attrelid = tree.oid \
            WHERE m.attname = a.attname AND m.atthasmissing) AS fills_old_rows \
    FROM pg_attribute a WHERE a.attrelid = {id} AND a.attnum > 0 ORDER BY a.attnum";

#[derive(Deserialize)]
struct ListedAttribute {
    #[serde(flatten)]
    attribute: Attribute,
    is_dropped: bool,
    /// `s` for stored, `v` for virtual, or empty.
    generated: String,
}

/// A partition that was created as one has had its columns, marked as inherited, since the command that made its row
/// type. `ATTACH PARTITION` writes them again.
const PARTS: &str = "\
    SELECT c.oid::bigint AS id, c.relfilenode::bigint AS file, \
        (SELECT min(xmin::text) FROM pg_inherits WHERE inhrelid = c.oid AND c.oid <> {id}) AS attached, \
        c.oid::regclass::text AS name, c.relkind AS kind, c.relpersistence = 'p' AS is_logged, \
        c.relreplident = 'f' AS sends_whole_rows, \
        ARRAY(SELECT a.attname FROM pg_index i JOIN pg_attribute a ON a.attrelid = c.oid \
                AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) \
            WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate \
                AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END) AS identity, \
        (c.relkind = 'r' AND pg_relation_size(c.oid) = 0) OR (c.relfilenode IN (0, c.oid) AND EXISTS ( \
            SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = c.reltype \
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attinhcount > 0 AND a.xmin = t.xmin AND a.cmin = t.cmin \
        )) AS began_empty \
    FROM pg_class c JOIN tree USING (oid) ORDER BY c.oid <> {id}, c.oid";

#[derive(Deserialize)]
struct ListedPart {
    #[serde(flatten)]
    part: Part,
    name: String,
    kind: char,
    is_logged: bool,
    /// It has `REPLICA IDENTITY FULL`.
    sends_whole_rows: bool,
    /// Otherwise, the columns of its replica identity.
    identity: Vec<String>,
    began_empty: bool,
}

impl ListedPart {
    /// Whether its deletes carry these columns.
    fn sends(&self, columns: &[String]) -> bool {
        self.kind == 'p' || self.sends_whole_rows || columns.iter().all(|column| self.identity.contains(column))
    }
}

pub(super) struct Followed {
    /// With only the columns that are in the log.
    pub relation: Relation,
    pub table: Table,
    pub definition: Definition,
    pub publication: Option<Publication>,
    /// The generated columns that are not in the log.
    pub left_out: Vec<String>,
    /// The columns whose change makes a row another one: its own key, and those of `write.match_keys`.
    pub keys: Vec<String>,
    /// Inside a transaction, two rows may have the same key.
    pub has_deferrable_key: bool,
    parts: Vec<ListedPart>,
    server_version: u32,
}

impl Followed {
    pub async fn describe(
        connection: &mut Connection,
        reading: &Reading,
        request: &PlanRequest,
        publication: &str,
    ) -> Result<Self> {
        // The transaction keeps the table's lock, so that no DDL comes between these statements.
        connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY").await?;
        let mut relation = Relation::describe(connection, &reading.subject, &reading.declared).await?;
        let table = followable(&relation)?;
        let with_id = |select: &str| format!("{TREE} {select}").replace("{id}", &format!("{}::oid", table.id));
        let attributes: Vec<ListedAttribute> = connection.fetch(&with_id(ATTRIBUTES)).await?;
        let parts: Vec<ListedPart> = connection.fetch(&with_id(PARTS)).await?;
        let publication = Publication::find(connection, publication, table.id).await?;
        connection.execute("COMMIT").await?;

        let server_version = connection.version();
        let logs_stored = publication.as_ref().map_or(server_version >= LOGS_GENERATED_COLUMNS, |it| it.has_generated);
        let (mut columns, mut unlogged, mut dropped) = (Vec::new(), Vec::new(), 0);
        for ListedAttribute { mut attribute, is_dropped, generated } in attributes {
            if is_dropped {
                dropped += 1;
            } else if generated.is_empty() || (generated == "s" && logs_stored) {
                attribute.fills_old_rows |= !generated.is_empty();
                columns.push(attribute);
            } else {
                unlogged.push(attribute);
            }
        }
        let left_out: Vec<_> = unlogged.iter().map(|column| column.name.clone()).collect();
        relation.columns.retain(|column| !left_out.contains(&column.name));

        let mut candidates: Vec<&Index> = relation.indexes.iter().filter(|index| index.is_unique).collect();
        candidates.retain(|index| index.columns.iter().all(|column| !left_out.contains(column)));
        candidates.retain(|index| parts.iter().all(|part| part.sends(&index.columns)));
        let own_key = candidates.first().map(|index| index.columns.clone()).unwrap_or_default();
        let key_id = candidates.first().map(|index| index.id);
        let asked = request.keys.iter().filter_map(|name| relation.find("key column", name).ok());
        let asked: Vec<_> = asked.map(|index| relation.columns[index].name.clone()).collect();
        let matched_by = if asked.is_empty() { &own_key } else { &asked };
        candidates.retain(|index| index.columns.iter().all(|column| matched_by.contains(column)));
        let has_deferrable_key = !candidates.is_empty() && candidates.iter().all(|index| index.is_deferrable);
        let keys = if has_deferrable_key {
            matched_by.clone()
        } else {
            own_key.iter().chain(asked.iter().filter(|key| !own_key.contains(key))).cloned().collect()
        };

        let definition = Definition {
            columns,
            dropped,
            left_out: unlogged.iter().map(|column| column.number).collect(),
            parts: parts.iter().map(|listed| listed.part.clone()).collect(),
            keys: own_key,
            key_id,
        };
        Ok(Self { relation, table, definition, publication, left_out, keys, has_deferrable_key, parts, server_version })
    }

    pub fn began_empty(&self, part: u32) -> bool {
        self.parts.iter().any(|listed| listed.part.id == part && listed.began_empty)
    }

    /// What keeps its changes from the log, or would make the application's own updates fail once it is published.
    pub fn lacks(&self) -> Vec<Lack> {
        let mut lacks = Vec::new();
        for part in self.parts.iter().filter(|part| part.kind != 'p') {
            let name = &part.name;
            let full = format!("ALTER TABLE {name} REPLICA IDENTITY FULL;");
            let is_in_identity = |column: &&String| part.sends_whole_rows || part.identity.contains(column);
            if part.kind != 'r' {
                let mend = format!("ALTER TABLE {} DETACH PARTITION {name};", self.table.name);
                lacks.push(Lack::new(format!("the partition {name} is a foreign table, which has no log"), mend));
            } else if !part.is_logged {
                lacks.push(Lack::new(format!("{name} is unlogged"), format!("ALTER TABLE {name} SET LOGGED;")));
            } else if !part.sends_whole_rows && part.identity.is_empty() {
                let what = format!(
                    "{name} has no replica identity, such as a primary key that is not deferrable, so its updates and \
                     deletes fail while it is published"
                );
                lacks.push(Lack::new(what, full));
            } else if !part.sends(&self.keys) {
                lacks.push(Lack::new(format!("the replica identity of {name} lacks some of `write.match_keys`"), full));
            } else if self.server_version >= LOGS_GENERATED_COLUMNS
                && let Some(column) = self.left_out.iter().find(is_in_identity)
            {
                let what = format!(
                    "the replica identity of {name} has the generated column {}, which is not published, so its updates \
                     and deletes fail while it is",
                    quote(column)
                );
                lacks.push(Lack::new(what, format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT;")));
            }
        }
        lacks
    }
}

/// The table of `relation`, if it is of a kind that has a log.
fn followable(relation: &Relation) -> Result<Table> {
    let label = &relation.label;
    let Some(table) = relation.table.clone().filter(|table| matches!(table.kind, 'r' | 'p')) else {
        return Err(Error::config(format!("only a table has a log, and {label} is none"))
            .with_hint("follow the tables that it reads, or load it by a watermark or in full"));
    };
    if table.is_inherited {
        return Err(Error::config(format!("other tables inherit from {label}, and their changes are not in its log"))
            .with_hint("follow each of them, or load it by a watermark or in full"));
    }
    let is_reserved = |name: &str| METADATA_COLUMNS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name));
    if let Some(column) = relation.columns.iter().find(|column| is_reserved(&column.name)) {
        return Err(Error::config(format!(
            "{label} has a column `{}`, a name that describes its changes",
            column.name
        ))
        .with_hint("rename the column, or load the table by a watermark or in full"));
    }
    Ok(table)
}
