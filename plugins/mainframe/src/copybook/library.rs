//! Fetching a copybook and the members that it copies.

use std::collections::BTreeMap;

use highwater_core::config::PluginConfig;
use highwater_core::object_store::path::Path;
use highwater_core::object_store::{self, ObjectStore, ObjectStoreExt};
use highwater_core::storage::Location;
use highwater_core::{Context, Error, Result, files};
use serde::{Deserialize, Serialize};

use super::copy::{self, Member};
use crate::codepage::CodePage;
use crate::options::Options;

const MAX_BYTES: usize = 4 << 20;
const MAX_MEMBERS: usize = 1000;
const EXTENSIONS: [&str; 8] = ["", ".cpy", ".cbl", ".cob", ".copy", ".copybook", ".inc", ".txt"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct File {
    pub name: String,
    pub text: String,
}

/// All the text of a copybook. It travels in the plan, so every split is read with the same layout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Library {
    pub(super) main: File,
    pub(super) members: BTreeMap<String, File>,
    /// Where the files are, in case that is among the data.
    #[serde(skip)]
    pub paths: Vec<Path>,
}

impl Library {
    pub async fn load(ctx: &Context, config: &PluginConfig, options: &Options) -> Result<Self> {
        let mut paths = Vec::new();
        let (main, home, mut folder) = match &options.copybook_text {
            Some(text) => {
                let home = Location::parse(".", &config.base_dir("copybook_text"), BTreeMap::new())?;
                let folder = home.path().clone();
                (File { name: "copybook_text".to_owned(), text: text.clone() }, home, folder)
            }
            None => {
                let home = config.location("copybook")?;
                let text = fetch(&*home.store()?, home.path()).await.map_err(|error| error.at(&home))?;
                let text =
                    text.ok_or_else(|| config.error("copybook", format!("the copybook {home} does not exist")))?;
                let folder = home.path().parts().take(home.path().parts().count().saturating_sub(1)).collect();
                paths.push(home.path().clone());
                (File { name: home.to_string(), text }, home, folder)
            }
        };
        let mut store = home.store()?;
        if options.copy_library.is_some() {
            let library = config.location("copy_library")?;
            (store, folder) = (library.store()?, library.path().clone());
        }

        let members_of = |file: &File| Ok::<_, Error>(copy::members(&super::tokens(file, options.copybook_format)?));
        let mut wanted = members_of(&main)?;
        let mut bytes = main.text.len();
        let mut members = BTreeMap::new();
        while let Some(member) = wanted.pop() {
            ctx.check_cancelled()?;
            if members.contains_key(&member.key()) {
                continue;
            }
            let (path, file) = find(&*store, &folder, &member).await?;
            bytes += file.text.len();
            if members.len() == MAX_MEMBERS || bytes > MAX_BYTES {
                let limit = format!("{MAX_MEMBERS} members or {} MiB", MAX_BYTES >> 20);
                return Err(member.place.error(format!("COPY takes the copybook past its limit of {limit}")));
            }
            wanted.extend(members_of(&file)?);
            members.insert(member.key(), file);
            paths.push(path);
        }
        Ok(Self { main, members, paths })
    }
}

/// Looks in the subfolder that `OF` names and then in `folder`, with the usual extensions and letter cases.
async fn find(store: &dyn ObjectStore, folder: &Path, member: &Member) -> Result<(Path, File)> {
    let mut names = Vec::new();
    for stem in [member.key(), member.name.clone()] {
        for extension in EXTENSIONS {
            let name = format!("{stem}{extension}");
            for name in [name.clone(), name.to_lowercase(), name.to_uppercase()] {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
    }
    for name in names {
        let Ok(path) = Path::parse(format!("{folder}/{name}")) else { continue };
        if let Some(text) = fetch(store, &path).await.map_err(|error| error.at(&name))? {
            return Ok((path, File { name, text }));
        }
    }
    let error = member.place.error(format!("the member `{}` was not found", member.name));
    Err(error.with_hint(format!("put {}.cpy beside the copybook, or set `copy_library` to its folder", member.name)))
}

async fn fetch(store: &dyn ObjectStore, path: &Path) -> Result<Option<String>> {
    let found = match store.get(path).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        other => other?,
    };
    if found.meta.size > MAX_BYTES as u64 {
        return Err(Error::config(format!("a copybook may have at most {} MiB", MAX_BYTES >> 20))
            .with_hint("is this the data file?"));
    }
    text_of(found.bytes().await?.into()).map(Some)
}

/// A copybook may be Unicode, Windows-1252, or still in EBCDIC as cards of 80 bytes.
fn text_of(bytes: Vec<u8>) -> Result<String> {
    let count = |wanted: u8| bytes.iter().filter(|&&byte| byte == wanted).count();
    let text: String = if count(0x40) > count(b' ') {
        let page = CodePage::named("cp037")?;
        let card = if count(0x15) + count(0x25) == 0 { 80 } else { usize::MAX };
        let characters = |line: &[u8]| line.iter().filter_map(|&byte| page.character(byte)).collect::<String>();
        bytes.chunks(card).map(|line| characters(line).replace('\u{85}', "\n") + "\n").collect()
    } else {
        files::TextReader::decode(bytes)?
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{1a}', '\0'], " "))
}
