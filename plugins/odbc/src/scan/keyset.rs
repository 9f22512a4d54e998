//! MariaDB and MySQL: pages that each continue from the last key, in one snapshot.
//!
//! The servers have no cursor outside stored programs, and MariaDB's driver before 3.1.17 holds a whole result.

use highwater_core::{Error, Result};

use super::{Key, Reader, Scan};
use crate::codes;
use crate::column::Column;
use crate::decode::Form;
use crate::driver::{Block, Cells, Slot, Sql, Wire};

/// A result that had to be read at once is worth a warning from this many rows.
const MANY_ROWS: usize = 100_000;

impl Reader<'_> {
    pub(super) fn read_by_key(&mut self, scans: &[Scan]) -> Result<()> {
        if scans.iter().any(|scan| scan.order.is_empty()) {
            // At this level, copying rows does not lock them.
            self.session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
            return scans.iter().try_for_each(|scan| self.read_copy(scan));
        }
        self.session.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        self.session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
        scans.iter().try_for_each(|scan| self.read_in_order(scan))?;
        self.session.run("COMMIT")
    }

    fn read_in_order(&mut self, scan: &Scan) -> Result<()> {
        let (columns, mut block, mut last) = (&self.relation.columns, self.block(), Vec::new());
        let order: Vec<_> = scan.order.iter().map(|key| columns[key.column].sql.as_str()).collect();
        loop {
            let wanted = self.pace.rows();
            let filter = Sql::join([scan.filter.clone(), after(columns, &scan.order, &last)], " AND ");
            let page = self.select(filter).between("", &format!(" ORDER BY {} LIMIT {wanted}", order.join(", ")));
            let before = std::mem::take(&mut last);
            let note_last = |cells: &[Cells]| {
                let value = |key: &Key| Some(Form::of(&columns[key.column]).show((*cells[key.column].last()?)?));
                last = scan.order.iter().filter_map(value).collect();
            };
            if self.fetch(&page, &mut block, note_last)? < wanted {
                return Ok(());
            }
            if last.len() != order.len() || last == before {
                return Err(Error::data("its primary key does not order its rows").with_hint("read it with a `query`"));
            }
        }
    }

    /// Gives rows a key by copying them to a temporary table on the server.
    fn read_copy(&mut self, scan: &Scan) -> Result<()> {
        let create = "CREATE TEMPORARY TABLE highwater_rows (highwater_row BIGINT AUTO_INCREMENT PRIMARY KEY) ";
        if let Err(refusal) = self.session.execute(&self.select(scan.filter.clone()).between(create, "")) {
            if self.read_at_once(scan)? >= MANY_ROWS {
                let message = format!(
                    "the driver may have held all rows of {} in memory: there is no primary key to page by, and a \
                     temporary table was refused: {}",
                    self.relation.label,
                    refusal.message()
                );
                self.ctx.warn_as(codes::UNPAGED_RESULT, message);
            }
            return Ok(());
        }
        let count = self.relation.columns.len();
        let list: String = (0..count).map(|index| format!("highwater_{index}, ")).collect();
        let slots = self.relation.columns.iter().map(Column::slot).chain([Slot { wire: Wire::Text, width: Some(20) }]);
        let (mut block, mut last) = (Block::new(&slots.collect::<Vec<_>>(), self.session.dialect), "0".to_owned());
        loop {
            let wanted = self.pace.rows();
            let page = Sql::new(format!(
                "SELECT {list}highwater_row FROM highwater_rows WHERE highwater_row > {last} \
                 ORDER BY highwater_row LIMIT {wanted}"
            ));
            let note_last = |cells: &[Cells]| {
                last = String::from_utf8_lossy(cells[count].last().copied().flatten().unwrap_or_default()).into_owned();
            };
            if self.fetch(&page, &mut block, note_last)? < wanted {
                return self.session.run("DROP TEMPORARY TABLE highwater_rows");
            }
        }
    }
}

/// The rows that sort after `last`. It is spelt out, since MariaDB uses no index for a comparison of tuples.
fn after(columns: &[Column], order: &[Key], last: &[String]) -> Sql {
    let compare = |at: usize, operator: &str| {
        Sql::new(format!("{} {operator} {}", columns[order[at].column].sql, order[at].marker)).bind(&last[at])
    };
    let greater_at = |at: usize| Sql::join((0..at).map(|at| compare(at, "=")).chain([compare(at, ">")]), " AND ");
    if last.is_empty() { Sql::default() } else { Sql::join((0..last.len()).map(greater_at), " OR ").between("(", ")") }
}
