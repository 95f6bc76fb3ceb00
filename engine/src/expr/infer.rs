//! Works out an expression's type before anything runs, and finds what could never work.

use serde_json::Value;

use super::filters::Gives;
use super::{Arithmetic, Comparison, Expr, Op, Variable};
use crate::shape::{Mismatch, Type};
use crate::suggestion;

/// Gives variables their types. Names that do not exist are reported elsewhere, and are `Any`.
pub(crate) trait Types {
    fn get(&self, variable: &Variable) -> Type;
    fn is_secret(&self, variable: &Variable) -> bool;
}

impl Expr {
    pub(crate) fn infer(&self, types: &dyn Types, found: &mut Vec<Mismatch>) -> Type {
        let operands: Vec<Type> = self
            .children()
            .iter()
            .map(|child| child.infer(types, found))
            .collect();
        self.guard_secrets(types, found);
        let mut require =
            |at: usize, wanted: &Type| self.children()[at].require(&operands[at], wanted, found);
        match &self.op {
            Op::Const(value) => Type::of_value(value),
            Op::Fixed(_) => Type::Any,
            Op::Variable(variable) => types.get(variable),
            Op::Index(pair) => self.indexed(&operands[0], pair).unwrap_or_else(|mismatch| {
                found.push(mismatch);
                Type::Any
            }),
            Op::Slice(_) => {
                require(0, &Type::either([Type::list(Type::Any), Type::Text]));
                operands[0].clone()
            }
            Op::Not(_) | Op::And(_) | Op::Or(_) => {
                (0..operands.len()).for_each(|at| require(at, &Type::Bool));
                Type::Bool
            }
            Op::Compare(comparisons, exprs) => {
                for (at, comparison) in comparisons.iter().enumerate() {
                    compared(
                        *comparison,
                        &exprs[at..=at + 1],
                        &operands[at..=at + 1],
                        found,
                    );
                }
                Type::Bool
            }
            Op::Arithmetic(Arithmetic::Add, _)
                if operands
                    .iter()
                    .all(|operand| operand.could_be(&Type::list(Type::Any))) =>
            {
                Type::Any
            }
            Op::Arithmetic(..) => {
                (0..2).for_each(|at| require(at, &Type::NUMBER));
                Type::NUMBER
            }
            Op::Concat(_) => {
                (0..2).for_each(|at| require(at, &Type::scalar()));
                Type::Text
            }
            Op::If(_) => {
                require(0, &Type::Bool);
                Type::either(operands[1..].iter().cloned())
            }
            Op::Apply(filter, _) => match filter.gives {
                Gives::Bool => Type::Bool,
                Gives::Integer => Type::INTEGER,
                Gives::Number => Type::NUMBER,
                Gives::Text => Type::Text,
                Gives::List => Type::list(Type::Any),
                Gives::Same => operands[0].clone(),
                Gives::Item => operands[0].item(),
                Gives::Fallback => Type::either(operands),
            },
            Op::List(_) => Type::list(Type::either(operands)),
            Op::Map(keys, _) => Type::record(keys.iter().cloned().zip(operands)),
        }
    }

    pub(super) fn require(&self, own: &Type, wanted: &Type, found: &mut Vec<Mismatch>) {
        if !own.could_be(wanted) {
            let hint = match (own, wanted) {
                (Type::Text, Type::Number(_)) => {
                    Some("`| float` turns text into a number; `~` joins texts")
                }
                (Type::List(_), Type::Either(_)) => {
                    Some("`| join(\",\")` or `| tojson` turns a list into text")
                }
                _ => None,
            };
            let subject = self
                .path()
                .map_or_else(|| "this".to_owned(), |path| format!("`{path}`"));
            found.push(Mismatch::new(
                &self.span,
                format!("expected {wanted}, but {subject} is {own}"),
                hint.map(str::to_owned),
            ));
        }
    }

    /// Refuses to filter or slice a secret. Masking recognises its text, and would miss a changed one.
    fn guard_secrets(&self, types: &dyn Types, found: &mut Vec<Mismatch>) {
        let changes = matches!(&self.op, Op::Slice(_))
            || matches!(&self.op, Op::Apply(filter, _) if matches!(filter.gives, Gives::Text | Gives::List | Gives::Integer | Gives::Number));
        for (variable, span) in self
            .children()
            .iter()
            .filter(|_| changes)
            .flat_map(Self::variables)
        {
            if types.is_secret(variable) {
                let hint = "pass it on whole, and change it in the command";
                found.push(Mismatch::new(
                    span,
                    format!("`{variable}` is secret, so it cannot be filtered or sliced"),
                    Some(hint.to_owned()),
                ));
            }
        }
    }

    fn indexed(&self, base: &Type, [base_expr, key]: &[Expr; 2]) -> Result<Type, Mismatch> {
        let name = match &key.op {
            Op::Const(Value::String(name)) => Some(name.as_str()),
            _ => None,
        };
        let reached = base
            .alternatives()
            .iter()
            .filter_map(|one| match (one, name) {
                (Type::Record(record), Some(name)) => record.field(name).cloned(),
                (Type::List(item), None) => Some(Type::clone(item)),
                (Type::Any | Type::Record(_), _) => Some(Type::Any),
                _ => None,
            });
        let reached: Vec<Type> = reached.collect();
        if !reached.is_empty() {
            return Ok(Type::either(reached));
        }
        let subject = base_expr
            .path()
            .map_or_else(|| "this value".to_owned(), |path| format!("`{path}`"));
        let record = base.alternatives().iter().find_map(|one| match one {
            Type::Record(record) => Some(record),
            _ => None,
        });
        let (message, hint) = match (name, record) {
            (Some(name), Some(record)) if record.fields.is_empty() => (
                format!("{subject} has no `{name}`"),
                Some("a group or a workflow shows only the `outputs` that it declares".to_owned()),
            ),
            (Some(name), Some(record)) => (
                format!("{subject} has no `{name}`"),
                suggestion(name, record.names()),
            ),
            (Some(name), None) if matches!(base, Type::List(_)) => (
                format!("{subject} is a list, which has no `{name}`"),
                Some(format!(
                    "write `[0].{name}` or `| map(attribute=\"{name}\")`"
                )),
            ),
            _ => (format!("{subject} is {base}, which has no parts"), None),
        };
        Err(Mismatch::new(&self.span, message, hint))
    }
}

fn compared(comparison: Comparison, exprs: &[Expr], types: &[Type], found: &mut Vec<Mismatch>) {
    match comparison {
        Comparison::Equal | Comparison::Unequal => {
            for (own, other) in [(0, 1), (1, 0)] {
                match &exprs[own].op {
                    Op::Const(Value::Null) => {
                        let hint = "write `is none` or `is not none`".to_owned();
                        return found.push(Mismatch::new(
                            &exprs[own].span,
                            "`none` cannot be compared".to_owned(),
                            Some(hint),
                        ));
                    }
                    // `status != "failed"` would always hold, since the word is `fail`.
                    Op::Const(value) if matches!(types[other], Type::Choice(_)) => {
                        return found.extend(stray_choice(&exprs[own], value, &types[other]));
                    }
                    _ => {}
                }
            }
            if !types[0].could_be(&types[1]) {
                let span = exprs[0].span.start..exprs[1].span.end;
                found.push(Mismatch::new(
                    &span,
                    format!("cannot compare {} with {}", types[0], types[1]),
                    None,
                ));
            }
        }
        Comparison::In | Comparison::NotIn => {
            exprs[1].require(
                &types[1],
                &Type::either([Type::list(Type::Any), Type::Text, Type::map(Type::Any)]),
                found,
            );
            if let (Type::Choice(_), Op::List(items)) = (&types[0], &exprs[1].op) {
                found.extend(items.iter().filter_map(|item| match &item.op {
                    Op::Const(value) => stray_choice(item, value, &types[0]),
                    _ => None,
                }));
            }
        }
        _ => exprs
            .iter()
            .zip(types)
            .for_each(|(expr, own)| expr.require(own, &Type::NUMBER, found)),
    }
}

fn stray_choice(expr: &Expr, value: &Value, choice: &Type) -> Option<Mismatch> {
    choice.first_mismatch(value).map(|mismatch| Mismatch {
        span: expr.span.clone(),
        ..mismatch
    })
}
