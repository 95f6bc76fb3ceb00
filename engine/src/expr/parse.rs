//! Turns minijinja's syntax tree into ours, refusing what the language leaves out.

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, UnaryOpKind};
use minijinja::value::ValueKind;
use serde_json::Value;

use super::filters::{self, Role};
use super::{Arithmetic, Comparison, Expr, Op, StepField, Variable};
use crate::document::Span;
use crate::shape::Mismatch;
use crate::suggestion;

const LONGEST: usize = 4096;
const DEEPEST: usize = 64;

/// Parses `text`. `locate` turns a stretch of it into a stretch of the file.
pub(super) fn parse(text: &str, locate: &dyn Fn(Span) -> Span) -> Result<Expr, Mismatch> {
    let refuse = |span: Span, message: String| Mismatch::new(&locate(span), message, None);
    if text.len() > LONGEST {
        return Err(refuse(
            0..text.len(),
            format!("this expression is longer than {LONGEST} bytes"),
        ));
    }
    let masked = mask_hyphens(text);
    let tree = minijinja::machinery::parse_expr(&masked).map_err(|error| {
        let span = error
            .range()
            .filter(|span| !span.is_empty())
            .unwrap_or(0..text.len());
        let hint = ["&&", "||"]
            .iter()
            .any(|sign| text.contains(sign))
            .then(|| "write `and`, `or` and `not`".to_owned());
        Mismatch {
            hint,
            ..refuse(
                span,
                format!(
                    "invalid expression: {}",
                    error.detail().unwrap_or("bad syntax")
                ),
            )
        }
    })?;
    Parser { text, locate }.convert(&tree, 0)
}

/// Jinja would read `steps.net-ping` as a subtraction, so such hyphens are hidden from it. The
/// length stays the same, and the real name is then cut from the original text.
fn mask_hyphens(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let (mut quote, mut escaped, mut in_name) = (None, false, false);
    for c in text.chars() {
        in_name = quote.is_none()
            && (in_name || masked.ends_with("steps."))
            && (c.is_ascii_alphanumeric() || c == '_' || c == '-');
        match quote {
            Some(open) if c == open && !escaped => quote = None,
            None if c == '"' || c == '\'' => quote = Some(c),
            _ => {}
        }
        escaped = c == '\\' && !escaped;
        masked.push(if in_name && c == '-' { '_' } else { c });
    }
    masked
}

struct Parser<'a> {
    text: &'a str,
    locate: &'a dyn Fn(Span) -> Span,
}

impl Parser<'_> {
    fn convert(&self, tree: &ast::Expr<'_>, depth: usize) -> Result<Expr, Mismatch> {
        if depth > DEEPEST {
            return Err(self.refuse(
                0..self.text.len(),
                format!("this expression nests more than {DEEPEST} deep"),
                None,
            ));
        }
        let own = own_span(tree);
        let op = match self.variable(tree)? {
            Some(variable) => Op::Variable(variable),
            None => self.op(tree, depth + 1)?,
        };
        let mut expr = Expr {
            span: (self.locate)(start_of(tree)..own.end),
            op,
        };
        expr.span.start = expr
            .children()
            .iter()
            .map(|child| child.span.start)
            .fold(expr.span.start, usize::min);
        Ok(expr)
    }

    fn op(&self, tree: &ast::Expr<'_>, depth: usize) -> Result<Op, Mismatch> {
        let span = own_span(tree);
        let one = |tree: &ast::Expr<'_>| self.convert(tree, depth);
        let all = |trees: &[ast::Expr<'_>]| trees.iter().map(one).collect::<Result<Vec<_>, _>>();
        let constant = |value: Value| Expr {
            span: (self.locate)(span.clone()),
            op: Op::Const(value),
        };
        let or_none =
            |tree: &Option<ast::Expr<'_>>| tree.as_ref().map_or(Ok(constant(Value::Null)), one);
        let refuse = |message: &str| self.refuse(span.clone(), message.to_owned(), None);
        Ok(match tree {
            ast::Expr::Const(literal) => Op::Const(
                to_json(&literal.value).ok_or_else(|| refuse("this number is too large"))?,
            ),
            ast::Expr::Var(name) => return Err(self.unknown_variable(name.id, span)),
            ast::Expr::GetAttr(get) => {
                Op::Index(Box::new([one(&get.expr)?, constant(get.name.into())]))
            }
            ast::Expr::GetItem(get) => {
                Op::Index(Box::new([one(&get.expr)?, one(&get.subscript_expr)?]))
            }
            ast::Expr::Slice(slice) if slice.step.is_some() => {
                return Err(refuse("a slice takes no step"));
            }
            ast::Expr::Slice(slice) => Op::Slice(Box::new([
                one(&slice.expr)?,
                or_none(&slice.start)?,
                or_none(&slice.stop)?,
            ])),
            ast::Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => Op::Not(Box::new(one(&unary.expr)?)),
                UnaryOpKind::Neg => Op::Arithmetic(
                    Arithmetic::Subtract,
                    Box::new([constant(0.into()), one(&unary.expr)?]),
                ),
            },
            ast::Expr::BinOp(binary) => {
                binary_op(binary.op, [one(&binary.left)?, one(&binary.right)?])
            }
            ast::Expr::Compare(chain) => {
                let operands = [&chain.expr]
                    .into_iter()
                    .chain(chain.ops.iter().map(|link| &link.expr));
                Op::Compare(
                    chain.ops.iter().map(|link| comparison(link.op)).collect(),
                    operands.map(one).collect::<Result<_, _>>()?,
                )
            }
            ast::Expr::IfExpr(branch) => {
                let otherwise = branch
                    .false_expr
                    .as_ref()
                    .ok_or_else(|| refuse("this `if` needs an `else`"))?;
                Op::If(Box::new([
                    one(&branch.test_expr)?,
                    one(&branch.true_expr)?,
                    one(otherwise)?,
                ]))
            }
            ast::Expr::Filter(filter) => self.apply(
                Role::Filter,
                filter.name,
                filter.expr.as_ref(),
                &filter.args,
                span,
                depth,
            )?,
            ast::Expr::Test(test) => self.apply(
                Role::Test,
                test.name,
                Some(&test.expr),
                &test.args,
                span,
                depth,
            )?,
            ast::Expr::Call(call) => match &call.expr {
                ast::Expr::Var(name) => {
                    self.apply(Role::Function, name.id, None, &call.args, span, depth)?
                }
                _ => {
                    return Err(refuse(
                        "values have no methods: use a filter, as in `x | trim`",
                    ));
                }
            },
            ast::Expr::List(list) => Op::List(all(&list.items)?),
            ast::Expr::Tuple(tuple) => Op::List(all(&tuple.items)?),
            ast::Expr::Map(map) => {
                let keys = map.keys.iter().map(|key| {
                    fixed_text(key).ok_or_else(|| refuse("a map's keys must be quoted text"))
                });
                Op::Map(keys.collect::<Result<_, _>>()?, all(&map.values)?)
            }
        })
    }

    /// Recognises `item`, `outputs`, `roster`, `run.id`, `inputs.NAME` and `steps.NAME.FIELD`.
    fn variable(&self, tree: &ast::Expr<'_>) -> Result<Option<Variable>, Mismatch> {
        let is = |tree: &ast::Expr<'_>, name: &str| matches!(tree, ast::Expr::Var(var) if var.id == name);
        Ok(match self.keyed(tree) {
            None if is(tree, "item") => Some(Variable::Item),
            None if is(tree, "outputs") => Some(Variable::Outputs),
            None if is(tree, "roster") => Some(Variable::Roster),
            Some((base, name)) if is(base, "inputs") => Some(Variable::Input(name)),
            Some((base, name)) if is(base, "run") && name == "id" => Some(Variable::RunId),
            Some((base, field))
                if let Some((_, step)) = self.keyed(base).filter(|(root, _)| is(root, "steps")) =>
            {
                let Some((_, field)) = StepField::NAMES.iter().find(|(name, _)| *name == field)
                else {
                    let hint = suggestion(&field, StepField::NAMES.map(|(name, _)| name));
                    return Err(self.refuse(
                        start_of(tree)..own_span(tree).end,
                        format!("a step has no `{field}`"),
                        hint,
                    ));
                };
                Some(Variable::Step(step, *field))
            }
            _ => None,
        })
    }

    /// Splits `base.key` or `base["key"]`.
    fn keyed<'t, 's>(&self, tree: &'t ast::Expr<'s>) -> Option<(&'t ast::Expr<'s>, String)> {
        match tree {
            ast::Expr::GetAttr(get) => {
                let end = own_span(tree).end;
                Some((
                    &get.expr,
                    self.text
                        .get(end.checked_sub(get.name.len())?..end)?
                        .to_owned(),
                ))
            }
            ast::Expr::GetItem(get) => Some((&get.expr, fixed_text(&get.subscript_expr)?)),
            _ => None,
        }
    }

    fn apply(
        &self,
        role: Role,
        name: &str,
        input: Option<&ast::Expr<'_>>,
        args: &[CallArg<'_>],
        span: Span,
        depth: usize,
    ) -> Result<Op, Mismatch> {
        let (name, args) = if let ("map", [CallArg::Kwarg("attribute", key)]) = (name, args) {
            ("pluck", vec![key])
        } else {
            let plain = args.iter().map(|arg| match arg {
                CallArg::Pos(value) => Ok(value),
                _ => Err(self.refuse(
                    span.clone(),
                    format!("`{name}` takes plain arguments only"),
                    None,
                )),
            });
            (name, plain.collect::<Result<_, _>>()?)
        };
        let Some(filter) = filters::find(role, name) else {
            return Err(self.refuse(
                span,
                format!("no {role} is named `{name}`"),
                suggestion(name, filters::names(role)),
            ));
        };
        if !filter.arguments.contains(&args.len()) {
            let (least, most) = (filter.arguments.start(), filter.arguments.end());
            let wanted = if least == most {
                least.to_string()
            } else {
                format!("{least} to {most}")
            };
            return Err(self.refuse(
                span,
                format!("`{name}` takes {wanted} arguments, not {}", args.len()),
                None,
            ));
        }
        let args = input
            .into_iter()
            .chain(args)
            .map(|arg| self.convert(arg, depth));
        Ok(Op::Apply(filter, args.collect::<Result<_, _>>()?))
    }

    fn unknown_variable(&self, name: &str, span: Span) -> Mismatch {
        let (message, hint) = match name {
            "steps" => (
                "`steps` is not a value".to_owned(),
                Some("write `steps.NAME.outputs` or `steps.NAME.status`".to_owned()),
            ),
            "inputs" => (
                "`inputs` is not a value".to_owned(),
                Some("write `inputs.NAME`".to_owned()),
            ),
            "run" => (
                "`run` is not a value".to_owned(),
                Some("write `run.id`".to_owned()),
            ),
            "null" => (
                "nothing is named `null`".to_owned(),
                Some("write `none`".to_owned()),
            ),
            _ => (
                format!("nothing is named `{name}`"),
                suggestion(
                    name,
                    ["inputs", "steps", "item", "outputs", "roster", "run"],
                ),
            ),
        };
        self.refuse(span, message, hint)
    }

    fn refuse(&self, span: Span, message: String, hint: Option<String>) -> Mismatch {
        Mismatch::new(&(self.locate)(span), message, hint)
    }
}

fn own_span(tree: &ast::Expr<'_>) -> Span {
    let span = tree.span();
    span.start_offset as usize..span.end_offset as usize
}

/// minijinja starts the span of `a.b.c` at its last link.
fn start_of(mut tree: &ast::Expr<'_>) -> usize {
    loop {
        tree = match tree {
            ast::Expr::GetAttr(get) => &get.expr,
            ast::Expr::GetItem(get) => &get.expr,
            _ => return own_span(tree).start,
        };
    }
}

fn fixed_text(tree: &ast::Expr<'_>) -> Option<String> {
    match tree {
        ast::Expr::Const(literal) => literal.value.as_str().map(str::to_owned),
        _ => None,
    }
}

fn to_json(value: &minijinja::Value) -> Option<Value> {
    match value.kind() {
        ValueKind::None => Some(Value::Null),
        ValueKind::Bool => Some(value.is_true().into()),
        ValueKind::Number if value.is_integer() => value.as_i64().map(Value::from),
        ValueKind::Number => {
            serde_json::Number::from_f64(f64::try_from(value.clone()).ok()?).map(Value::Number)
        }
        _ => value.as_str().map(Value::from),
    }
}

fn binary_op(kind: BinOpKind, pair: [Expr; 2]) -> Op {
    let compare = |comparison, pair: [Expr; 2]| Op::Compare(vec![comparison], pair.into());
    let arithmetic = |op, pair| Op::Arithmetic(op, Box::new(pair));
    match kind {
        BinOpKind::Eq => compare(Comparison::Equal, pair),
        BinOpKind::Ne => compare(Comparison::Unequal, pair),
        BinOpKind::Lt => compare(Comparison::Less, pair),
        BinOpKind::Lte => compare(Comparison::AtMost, pair),
        BinOpKind::Gt => compare(Comparison::Greater, pair),
        BinOpKind::Gte => compare(Comparison::AtLeast, pair),
        BinOpKind::In => compare(Comparison::In, pair),
        BinOpKind::ScAnd => Op::And(Box::new(pair)),
        BinOpKind::ScOr => Op::Or(Box::new(pair)),
        BinOpKind::Concat => Op::Concat(Box::new(pair)),
        BinOpKind::Add => arithmetic(Arithmetic::Add, pair),
        BinOpKind::Sub => arithmetic(Arithmetic::Subtract, pair),
        BinOpKind::Mul => arithmetic(Arithmetic::Multiply, pair),
        BinOpKind::Div => arithmetic(Arithmetic::Divide, pair),
        BinOpKind::FloorDiv => arithmetic(Arithmetic::FloorDivide, pair),
        BinOpKind::Rem => arithmetic(Arithmetic::Remainder, pair),
        BinOpKind::Pow => arithmetic(Arithmetic::Power, pair),
    }
}

fn comparison(kind: CompareOpKind) -> Comparison {
    match kind {
        CompareOpKind::Eq => Comparison::Equal,
        CompareOpKind::Ne => Comparison::Unequal,
        CompareOpKind::Lt => Comparison::Less,
        CompareOpKind::Lte => Comparison::AtMost,
        CompareOpKind::Gt => Comparison::Greater,
        CompareOpKind::Gte => Comparison::AtLeast,
        CompareOpKind::In => Comparison::In,
        CompareOpKind::NotIn => Comparison::NotIn,
    }
}
