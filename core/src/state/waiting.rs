//! A file that was too young to be read while the mark moved on.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::files::FileInfo;
use crate::watermark::Mark;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WaitingFile {
    name: String,
    /// On a local disk: what stays the same when the file is renamed, as a rotated log is.
    inode: Option<u64>,
    size: u64,
    /// The lower bound of the window when it began to wait. Its rows above this are still to load.
    #[serde(serialize_with = "to_digits", deserialize_with = "from_digits")]
    pub after: Option<Mark>,
}

impl WaitingFile {
    pub fn new(file: &FileInfo, after: Option<Mark>) -> Self {
        Self { name: file.name.clone(), inode: inode(file), size: file.size, after }
    }

    /// Whether `file` may be this one, grown or renamed. A smaller file under its name is another.
    pub fn may_be(&self, file: &FileInfo) -> bool {
        let is_renamed = self.inode.is_some() && self.inode == inode(file);
        is_renamed || (self.name == file.name && self.size <= file.size)
    }

    pub fn has_name_of(&self, file: &FileInfo) -> bool {
        self.name == file.name
    }
}

fn inode(file: &FileInfo) -> Option<u64> {
    file.version.strip_prefix("disk ")?.split(' ').next()?.parse().ok()
}

/// Most readers of JSON would round a number of this size.
fn to_digits<S: Serializer>(mark: &Option<Mark>, serializer: S) -> Result<S::Ok, S::Error> {
    mark.map(|mark| mark.to_string()).serialize(serializer)
}

fn from_digits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mark>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|digits| digits.parse().map_err(de::Error::custom)).transpose()
}
