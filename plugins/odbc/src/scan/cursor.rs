//! PostgreSQL: pages from a cursor on the server.

use highwater_core::Result;

use super::{Reader, Scan, packing};
use crate::driver::{Block, Sql};

impl Reader<'_> {
    pub(super) fn read_by_cursor(&mut self, scans: &[Scan]) -> Result<()> {
        self.is_packed = self.relation.columns.len() > 1 && packing::is_supported(self.session);
        let mut block = if self.is_packed {
            Block::new(&packing::slots(&self.relation.columns), self.session.dialect)
        } else {
            self.block()
        };
        self.session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        for scan in scans {
            let filter = scan.filter.clone();
            let select = if self.is_packed { packing::select(self.relation, filter) } else { self.select(filter) };
            self.session.execute(&select.between("DECLARE highwater_rows NO SCROLL CURSOR FOR ", ""))?;
            loop {
                let wanted = self.pace.rows();
                let page = Sql::new(format!("FETCH FORWARD {wanted} FROM highwater_rows"));
                if self.fetch(&page, &mut block, |_| {})? < wanted {
                    break;
                }
            }
            self.session.run("CLOSE highwater_rows")?;
        }
        self.session.run("COMMIT")
    }
}
