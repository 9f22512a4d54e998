//! The model of a source that holds each key's current row, and of the feed or the log of one.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::rows::{Columns, LASTING_KEY, Row};
use super::setup::{Deletes, Position, Setup, Source, Write};
use super::target::{Id, Target};
use super::{Load, Model, Window};
use crate::postgres::Database;
use crate::support::Project;

type Rows = BTreeMap<Id, Row>;

pub struct CurrentRows {
    setup: Setup,
    database: Option<Database>,
    clock: i64,
    rows: Rows,
    /// The source after each of its commits since the last run.
    commits: Vec<Rows>,
    dumps: usize,
    window: Window,
    target: Target,
}

impl Drop for CurrentRows {
    /// Thousands of histories would use up the server's slots.
    fn drop(&mut self) {
        self.database.iter().for_each(Database::drop_from_server);
    }
}

impl CurrentRows {
    pub fn new(setup: Setup, clock: i64, database: Option<Database>) -> Self {
        let rows = Rows::from([(LASTING_KEY, Row::first(clock))]);
        Self {
            setup,
            database,
            clock,
            rows,
            commits: Vec::new(),
            dumps: 0,
            window: Window::new(&setup),
            target: Target::default(),
        }
    }

    fn publish(&mut self, project: &Project, columns: Columns) -> String {
        let rows = Vec::from_iter(self.rows.values().copied());
        if let Some(database) = &self.database {
            columns.write_to_postgres(database, &rows);
        } else if self.setup.source == Source::Sqlite {
            columns.write_to_sqlite(project, &rows);
        } else {
            self.dumps += 1;
            let objects = Vec::from_iter(rows.iter().map(|row| row.to_json()));
            columns.write_file(project, self.setup.format, &format!("day_{}", self.dumps), &objects);
        }
        self.commits.push(self.rows.clone());
        format!("{rows:?}")
    }

    fn passing(&self, rows: &Rows) -> Rows {
        rows.iter().filter(|(_, row)| row.passes(&self.setup)).map(|(id, row)| (*id, *row)).collect()
    }

    fn apply(&mut self, rows: &Rows, is_read: impl Fn(&Row) -> bool) {
        for row in rows.values().filter(|row| is_read(row)) {
            self.target.set(row.k, row.passes(&self.setup).then_some(*row));
        }
    }

    fn delete_all_but(&mut self, rows: &Rows) {
        let kept = self.passing(rows);
        for id in self.target.live_rows().into_keys().filter(|id| !kept.contains_key(id)) {
            self.target.set(id, None);
        }
    }
}

impl Model for CurrentRows {
    fn change(&mut self, random: &mut Rng, project: &Project, columns: Columns) -> String {
        for _ in 0..random.usize(1..6) {
            self.clock += 2;
            let mut row = columns.draw_row(random, self.clock);
            match random.u8(..8) {
                0 | 1 if row.k != LASTING_KEY => {
                    self.rows.remove(&row.k);
                    continue;
                }
                // A long transaction, whose stamp may be inside the window or behind it.
                2 => row.w -= 2 * random.i64(1..12),
                // A change that leaves the watermark as it was.
                3 => row.w = self.rows.get(&row.k).map_or(row.w, |old| old.w),
                _ => {}
            }
            // The first load gives every column its type.
            if self.window.mark.is_some() || row.k != LASTING_KEY {
                self.rows.insert(row.k, row);
            }
        }
        self.publish(project, columns)
    }

    fn add_column(&mut self, project: &Project, columns: Columns) -> String {
        self.clock += 2;
        self.rows.get_mut(&LASTING_KEY).unwrap().w = self.clock;
        self.rows.values_mut().for_each(|row| row.x = true);
        for (id, old) in self.target.live_rows() {
            let filled = Row { x: true, ..old };
            let Some(new) = self.rows.get(&id).filter(|new| new.values() == filled.values()) else { continue };
            let is_backfilled = self.setup.backfills_columns && (*new == filled || self.setup.write == Write::History);
            if self.window.holds(new.w) || is_backfilled {
                self.target.amend(id, filled);
            }
            // The column is new only to the first step.
            if self.setup.load_steps && !is_backfilled {
                self.target.unsure.insert(id);
            }
        }
        self.publish(project, columns)
    }

    fn load(&mut self, load: Load) {
        let (rows, window) = (self.rows.clone(), self.window);
        if let Load::Range { from, .. } = load {
            self.apply(&rows, |row| row.w >= from && Some(row.w) <= window.mark);
            if self.setup.deletes != Deletes::Unseen {
                self.delete_all_but(&rows);
            }
            return;
        }
        let commits = std::mem::take(&mut self.commits);
        if load == Load::Refresh || window.mark.is_none() {
            if self.setup.write != Write::History {
                self.target = Target::default();
            }
            self.apply(&rows, |_| true);
            self.delete_all_but(&rows);
            self.window.mark = None;
        } else {
            for rows in if self.setup.position == Position::Cursor { commits } else { vec![rows] } {
                self.apply(&rows, |row| window.holds(row.w));
                if self.setup.deletes != Deletes::Unseen {
                    self.delete_all_but(&rows);
                }
            }
        }
        self.window.advance(self.rows.values().map(|row| row.w));
    }

    fn repair(&mut self, id: Id) {
        self.target.set(id, self.source_rows().get(&id).copied());
    }

    fn is_pending(&self, id: Id) -> bool {
        match self.setup.position {
            Position::None => false,
            Position::Cursor => !self.commits.is_empty(),
            _ => {
                let is_swept = self.setup.deletes != Deletes::Unseen && !self.source_rows().contains_key(&id);
                is_swept || self.rows.get(&id).is_some_and(|row| self.window.holds(row.w))
            }
        }
    }

    fn source_rows(&self) -> Rows {
        self.passing(&self.rows)
    }

    fn target(&self) -> Target {
        self.target.clone()
    }

    fn clock(&self) -> i64 {
        self.clock
    }
}
