//! CEL filters over `object`.

use cel::common::ast::{EntryExpr, Expr};
use cel::{Context, ExecutionError, IdedExpr, Program};
use serde_json::Value;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

// The parser and the interpreter both recurse, on the host's stack.
const MAX_LENGTH: usize = 1024;
const MAX_BRACKETS: usize = 12;
const MAX_DEPTH: usize = 48;
/// Each nested loop multiplies the cost by the length of a list.
const MAX_NESTED_LOOPS: usize = 2;

const FUNCTIONS: &[&str] = &[
    "bytes",
    "contains",
    "double",
    "duration",
    "endsWith",
    "getDate",
    "getDayOfMonth",
    "getDayOfWeek",
    "getDayOfYear",
    "getFullYear",
    "getHours",
    "getMilliseconds",
    "getMinutes",
    "getMonth",
    "getSeconds",
    "int",
    "matches",
    "max",
    "min",
    "size",
    "startsWith",
    "string",
    "timestamp",
    "uint",
];

#[derive(Debug)]
pub(crate) struct Expression {
    source: String,
    program: Program,
}

impl Expression {
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("a CEL filter is longer than {MAX_LENGTH} bytes; split it, or use a predicate"));
        }
        let invalid = |why: &str| format!("CEL filter {source:?} is invalid: {why}");
        if deepest_bracket(source) > MAX_BRACKETS {
            return Err(invalid("it is nested too deeply"));
        }
        let program = catch_unwind(|| Program::compile(source).map_err(|errors| errors.to_string()))
            .map_err(|_| invalid("it cannot be parsed"))?
            .map_err(|why| invalid(why.lines().next().unwrap_or_default()))?;
        check(program.expression(), &mut vec!["object"], 0).map_err(|why| invalid(&why))?;
        Ok(Self { source: source.to_owned(), program })
    }

    /// A field that the object lacks makes the filter false; any other failure is an error.
    pub(crate) fn accepts(&self, object: &Value) -> Result<bool, String> {
        let mut context = Context::default();
        context.add_variable_from_value("object", to_cel(object));
        // The interpreter's messages quote values, which may be a Secret's.
        let why = match catch_unwind(AssertUnwindSafe(|| self.program.execute(&context))) {
            Ok(Ok(cel::Value::Bool(verdict))) => return Ok(verdict),
            Ok(Err(ExecutionError::NoSuchKey(_))) => return Ok(false),
            Ok(Ok(_)) => "its result is not true or false",
            Ok(Err(_)) | Err(_) => "an operator or function does not fit this object's values",
        };
        Err(format!("CEL filter {:?} failed: {why}", self.source))
    }
}

fn deepest_bracket(source: &str) -> usize {
    let depths = source.chars().scan(0_usize, |depth, c| {
        match c {
            '(' | '[' | '{' => *depth += 1,
            ')' | ']' | '}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// Finds unknown names now, rather than on the first object that reaches them.
fn check<'a>(expression: &'a IdedExpr, variables: &mut Vec<&'a str>, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err("it is nested too deeply".into());
    }
    let outer = variables.len();
    let parts: Vec<&IdedExpr> = match &expression.expr {
        Expr::Ident(name) if !variables.contains(&name.as_str()) => {
            return Err(format!("`{name}` is unknown; the object is `object`"));
        }
        Expr::Call(call) => {
            let name = call.func_name.as_str();
            if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name) {
                return Err(format!("there is no function `{name}`"));
            }
            call.target.as_deref().into_iter().chain(&call.args).collect()
        }
        Expr::Comprehension(each) => {
            check(&each.iter_range, variables, depth + 1)?;
            variables.extend([each.iter_var.as_str(), each.accu_var.as_str()]);
            if variables.len() > 1 + 2 * MAX_NESTED_LOOPS {
                return Err(format!("it nests more than {MAX_NESTED_LOOPS} loops; use a predicate"));
            }
            vec![&each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Struct(_) => return Err("messages are not supported".into()),
        _ => Vec::new(),
    };
    parts.into_iter().try_for_each(|part| check(part, variables, depth + 1))?;
    variables.truncate(outer);
    Ok(())
}

/// Integers are signed, as in Kubernetes' own CEL, so that `object.spec.n + 1` works.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(n) => {
            n.as_i64().map_or_else(|| cel::Value::Float(n.as_f64().unwrap_or_default()), cel::Value::Int)
        }
        Value::String(text) => cel::Value::String(Arc::new(text.clone())),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn accepts(source: &str) -> Result<bool, String> {
        Expression::compile(source).unwrap().accepts(&json!({"spec": {"n": 3, "tags": ["a", "b"]}}))
    }

    #[test]
    fn a_missing_field_is_no_match_and_a_wrong_type_is_an_error() {
        assert_eq!(accepts("object.spec.n + 1 == 4 && object.spec.tags.exists(t, t == 'b')"), Ok(true));
        assert_eq!(accepts("object.status.phase == 'Running'"), Ok(false));
        assert_eq!(accepts("!has(object.status)"), Ok(true));
        assert!(accepts("object.spec.n").is_err());
        assert!(accepts("object.spec.tags + 1 == 2").is_err());
    }

    #[test]
    fn mistakes_are_found_when_compiling() {
        let nested = format!("{}1{}", "(".repeat(400), ")".repeat(400));
        let chained = format!("1{}", "+1".repeat(500));
        let choices = format!("{}1", "true?1:".repeat(140));
        let loops = "[1].all(a, [1].all(b, [1].all(c, true)))";
        for source in
            ["", "object.spec.n >", "self.spec.n > 1", "object.x.lowerCase()", &nested, &chained, &choices, loops]
        {
            assert!(Expression::compile(source).is_err(), "{source}");
        }
    }
}
