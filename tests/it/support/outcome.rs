//! How a run of the binary ended.

use std::process::{Command, Output};

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    /// -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// The reports that `run --json` printed.
    pub reports: Vec<Value>,
}

impl From<Output> for Outcome {
    /// Also checks what must hold for every run: no panic, and every row accounted for.
    #[track_caller]
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let (stdout, stderr) = (text(output.stdout), text(output.stderr));
        assert!(!stderr.contains("panicked at"), "{stderr}");
        let lines = stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let reports: Vec<_> = lines.filter(|line| line["rows"]["read"].is_u64()).collect();
        for report in &reports {
            let others = report["rows"].as_object().unwrap().iter().filter(|(name, _)| *name != "read");
            let sum: u64 = others.map(|(_, count)| count.as_u64().unwrap()).sum();
            assert_eq!(report["rows"]["read"], sum, "rows.read is not the sum of the other counts: {report}");
        }
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr, reports }
    }
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Asserts exit status 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts the exit status, and that stderr has each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self.says(words)
    }

    /// Asserts that stderr has each of `words`.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "`{word}` is not in: {}", self.stderr);
        }
        self
    }

    /// Asserts that stdout has each of `words`.
    #[track_caller]
    pub fn prints(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stdout.contains(word), "`{word}` is not in: {}", self.stdout);
        }
        self
    }

    /// The only report.
    #[track_caller]
    pub fn report(&self) -> &Value {
        assert_eq!(self.reports.len(), 1, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        &self.reports[0]
    }

    /// One of the report's `rows` counts.
    #[track_caller]
    pub fn rows(&self, count: &str) -> u64 {
        self.report()["rows"][count].as_u64().unwrap()
    }

    /// One of the report's `target` numbers.
    #[track_caller]
    pub fn target(&self, name: &str) -> u64 {
        self.report()["target"][name].as_u64().unwrap()
    }

    /// The codes of the report's warnings.
    #[track_caller]
    pub fn codes(&self) -> Vec<&str> {
        self.report()["notices"].as_array().unwrap().iter().map(|notice| notice["code"].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn committed(&self) -> bool {
        self.report()["committed"].as_bool().unwrap()
    }

    /// The report's `watermark.new`.
    #[track_caller]
    pub fn mark(&self) -> Option<&str> {
        self.report()["watermark"]["new"].as_str()
    }

    /// What `verify --json` found, such as `different: 5 equal, 1 extra`. It also checks the exit status.
    #[track_caller]
    pub fn verdict(&self) -> String {
        let report = self.json();
        let status = report["status"].as_str().unwrap();
        assert_eq!(self.code, if status == "different" { 4 } else { 0 }, "{self:?}");
        let counts = report["rows"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
        format!("{status}: {}", Vec::from_iter(counts.map(|(kind, count)| format!("{count} {kind}"))).join(", "))
    }

    /// All of stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }

    /// Whether the injected fault struck. If not, its number was past the last operation.
    pub fn struck(&self) -> bool {
        self.stderr.contains("injected fault")
    }
}
