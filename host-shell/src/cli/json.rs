//! The lines that `--json` and `encode` print.

use serde::Serialize;

/// Within one version, fields and kinds of line may be added, and none changes or goes.
const VERSION: u32 = 1;

/// One line: the fields of `object`, then the version.
pub fn line(object: impl Serialize) -> String {
    let mut object = serde_json::json!(object);
    object["json_version"] = VERSION.into();
    object.to_string()
}
