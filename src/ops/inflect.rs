//! The English of table and column names: their words, plurals and singulars. Pure.

use heck::ToSnakeCase;

/// How a singular and its plural may end, the likeliest first.
const ENDINGS: [(&str, &str); 7] =
    [("", "s"), ("", "es"), ("", ""), ("y", "ies"), ("person", "people"), ("child", "children"), ("man", "men")];

/// The lower-case words of `tenant_id`, `tenantId`, `TenantIDs` or `Ci::HTTPLog`.
pub fn words(name: &str) -> Vec<String> {
    // The `s` of `IDs` starts no word.
    let name = match name.strip_suffix('s').filter(|stem| stem.ends_with(char::is_uppercase)) {
        Some(stem) => format!("{stem}S"),
        None => name.to_owned(),
    };
    name.to_snake_case().split_terminator('_').map(str::to_owned).collect()
}

/// As Rails names a class's table: `Ci::APIKey` gives `ci_api_key`. Any other mark stays.
pub fn underscore(class: &str) -> String {
    let is_mark = |letter: char| !letter.is_alphanumeric();
    let with_its_mark = |part: &str| part.to_snake_case() + &part[part.trim_end_matches(is_mark).len()..];
    class.replace("::", "_").split_inclusive(is_mark).map(with_its_mark).collect()
}

/// What a table of such things may be called: the word's plurals, or the word itself.
pub fn plurals(word: &str) -> impl Iterator<Item = String> {
    ENDINGS.into_iter().filter_map(move |(one, many)| Some(format!("{}{many}", word.strip_suffix(one)?)))
}

/// What one row of such a table may be called: the word's singulars, or the word itself.
pub fn singulars(word: &str) -> impl Iterator<Item = String> {
    ENDINGS.into_iter().filter_map(move |(one, many)| Some(format!("{}{one}", word.strip_suffix(many)?)))
}

#[test]
fn words_end_where_the_case_changes() {
    let spaced = ["tenant_id", "tenantId", "TenantIDs", "Ci::APIKey", "S3Bucket"].map(|name| words(name).join(" "));
    assert_eq!(spaced, ["tenant id", "tenant id", "tenant ids", "ci api key", "s3 bucket"]);
    assert_eq!(underscore("Ci::APIKey $1"), "ci_api_key $1");
}
