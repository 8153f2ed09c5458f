use crate::Value;

/// How the stored value must compare. Null equals null, and sorts before every other value.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison<'a>(pub(crate) Test<'a>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test<'a> {
    Value(Operator, Value<'a>),
    OneOf(Vec<Value<'a>>),
    NoneOf(Vec<Value<'a>>),
}

macro_rules! comparisons {
    ($($name:ident => $operator:ident),+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Operator {
            $($operator),+
        }

        $(pub fn $name<'a>(value: impl Into<Value<'a>>) -> Comparison<'a> {
            Comparison(Test::Value(Operator::$operator, value.into()))
        })+
    };
}

comparisons! {
    equals => Equals,
    not_equals => NotEquals,
    less_than => LessThan,
    at_most => AtMost,
    greater_than => GreaterThan,
    at_least => AtLeast
}

pub fn one_of<'a>(values: impl IntoIterator<Item: Into<Value<'a>>>) -> Comparison<'a> {
    Comparison(Test::OneOf(values.into_iter().map(Into::into).collect()))
}

pub fn none_of<'a>(values: impl IntoIterator<Item: Into<Value<'a>>>) -> Comparison<'a> {
    Comparison(Test::NoneOf(values.into_iter().map(Into::into).collect()))
}
