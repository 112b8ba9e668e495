//! The three kinds of webhook.

use kopje_sdk::{Context, Error, Operation, Registry, Result, Value, json};

const DOORS: &str = "doors.v2.examples.kopje.dev";

pub(crate) fn declare(on: &mut Registry) {
    on.counter("denials_total", "Doors that were refused.").label("why");
    on.mutate("defaults", defaults).resource(DOORS);
    on.validate("check", check).resource(DOORS).operations([Operation::Create, Operation::Update]);
    on.validate("locked", locked).resource(DOORS).labels("locked=yes").operations([Operation::Create]).fail_open();
    on.convert("versions", versions).resource("doors.examples.kopje.dev");
}

fn defaults(door: &Value, cx: &Context) -> Result {
    if door["spec"]["material"].is_null() {
        cx.patch().spec(json!({"material": "oak"}));
    }
    let admission = cx.admission()?;
    if admission.operation == Operation::Create {
        cx.patch().annotate("examples.kopje.dev/ordered-by", &admission.user.username);
    }
    Ok(())
}

fn check(door: &Value, cx: &Context) -> Result {
    let width = door["spec"]["widthMm"].as_u64().unwrap_or_default();
    if width > 3000 {
        cx.measure("denials_total", 1.0, &["width"]);
        return Err(Error::denied("a door is at most 3000 mm wide"));
    }
    if cx.old_object::<Value>()?.is_some_and(|old| old["spec"]["material"] != door["spec"]["material"]) {
        return Err(Error::denied("a door's material cannot change"));
    }
    if width < 800 {
        cx.warn_requester("a wheelchair needs 800 mm");
    }
    Ok(())
}

fn locked(cx: &Context) -> Result {
    Err(Error::denied(if cx.admission()?.dry_run { "locked in a dry run" } else { "locked in earnest" }))
}

fn versions(door: &Value, cx: &Context) -> Result {
    let v1 = json!({"widthMm": null, "size": {"width": door["spec"]["widthMm"]}});
    let v2 = json!({"size": null, "widthMm": door["spec"]["size"]["width"]});
    cx.patch().spec(if cx.target_version() == "v1" { v1 } else { v2 });
    Ok(())
}
