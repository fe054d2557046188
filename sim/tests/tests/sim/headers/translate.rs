//! Turns Rust declarations of HIP's or CUDA's interface into C++ assertions about the real ones.

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{
    Expr, ExprLit, FnArg, GenericArgument, Ident, ImplItem, Item, ItemStruct, Lit, Local,
    ParenthesizedGenericArguments, PathArguments, ReturnType, Stmt, Token, Type,
};

#[derive(Default)]
pub struct Translation {
    declarations: String,
    assertions: String,
    pub functions: Vec<String>,
    pub constants: usize,
    pub fields: usize,
}

/// HIP's spelling of a name: `HIP_ERROR_NOT_FOUND` is `hipErrorNotFound`.
fn camel_case(name: &Ident) -> String {
    let name = name.to_string();
    // CUDA's names, and some of HIP's, have this spelling in the header too.
    let parts = name.split_once('_').filter(|_| {
        !["CU", "HIP_POINTER_", "HIP_FUNC_"].iter().any(|start| name.starts_with(start))
    });
    let Some((first, rest)) = parts else { return name };
    let capitalised =
        rest.split('_').map(|word| word[..1].to_uppercase() + &word[1..].to_lowercase());
    first.to_lowercase() + &capitalised.collect::<String>()
}

fn number(expression: &Expr) -> &str {
    match expression {
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => number.base10_digits(),
        _ => panic!("a constant that is no plain number"),
    }
}

fn cpp(ty: &Type) -> String {
    match ty {
        Type::Ptr(pointer) => format!("rust::pointer<{}>", cpp(&pointer.elem)),
        Type::Array(array) => format!("rust::array<{}, {}>", cpp(&array.elem), number(&array.len)),
        Type::Path(path) => {
            let last = path.path.segments.last().unwrap();
            // The one generic type is `Out`.
            match &last.arguments {
                PathArguments::AngleBracketed(generics) => match &generics.args[0] {
                    GenericArgument::Type(target) => format!("rust::pointer<{}>", cpp(target)),
                    _ => panic!("a lifetime"),
                },
                _ => format!("rust::{}", last.ident),
            }
        }
        _ => panic!("a type that C has no name for"),
    }
}

/// The body of the executor's `api!`: `name(types) -> type;` for each function.
fn listed_functions(
    input: ParseStream,
) -> syn::Result<Vec<(Ident, ParenthesizedGenericArguments)>> {
    let mut functions = Vec::new();
    while !input.is_empty() {
        functions.push((input.parse()?, input.parse()?));
        input.parse::<Token![;]>()?;
    }
    Ok(functions)
}

impl Translation {
    pub fn of(sources: &[String]) -> Self {
        let mut all = Self::default();
        for item in sources.iter().flat_map(|source| syn::parse_file(source).unwrap().items) {
            match item {
                Item::Type(alias) if alias.ident != "Runtime" => {
                    all.declarations += &format!("using {} = {};\n", alias.ident, cpp(&alias.ty))
                }
                Item::Const(constant)
                    if ["hip", "HIP_", "CU_", "CUDA_"]
                        .iter()
                        .any(|start| constant.ident.to_string().starts_with(start)) =>
                {
                    all.require(format!(
                        "{} == {}",
                        camel_case(&constant.ident),
                        number(&constant.expr)
                    ));
                    all.constants += 1;
                }
                Item::Struct(record)
                    if record.attrs.iter().any(|it| it.path().is_ident("repr")) =>
                {
                    all.record(&record)
                }
                Item::Fn(function)
                    if function.sig.abi.is_some()
                        // No header declares the stand-ins' own functions, or those that a compiler calls.
                        && !["standin", "__hip"].iter().any(|it| function.sig.ident.to_string().starts_with(it)) =>
                {
                    let types = function.sig.inputs.iter().filter_map(|input| match input {
                        FnArg::Typed(typed) => Some(&*typed.ty),
                        FnArg::Receiver(_) => None,
                    });
                    all.function(&function.sig.ident, types, &function.sig.output);
                }
                Item::Macro(call) if call.mac.path.is_ident("api") => {
                    for (name, signature) in call.mac.parse_body_with(listed_functions).unwrap() {
                        all.function(&name, signature.inputs.iter(), &signature.output);
                    }
                }
                Item::Impl(methods) => {
                    methods.items.iter().for_each(|method| all.looked_up(method))
                }
                _ => {}
            }
        }
        all
    }

    /// A method that looks a function up: it declares the type, then binds the name first in a tuple.
    fn looked_up(&mut self, method: &ImplItem) {
        let ImplItem::Fn(method) = method else { return };
        let [Stmt::Item(Item::Type(alias)), binding, ..] = &method.block.stmts[..] else { return };
        let Type::BareFn(call) = &*alias.ty else { return };
        if let Stmt::Local(Local { init: Some(init), .. }) = binding
            && let Expr::Tuple(values) = &*init.expr
            && let Some(Expr::Lit(ExprLit { lit: Lit::Str(name), .. })) = values.elems.first()
        {
            self.function(
                &name.parse().unwrap(),
                call.inputs.iter().map(|input| &input.ty),
                &call.output,
            );
        } else {
            panic!("cannot tell which function {} looks up", method.sig.ident);
        }
    }

    fn require(&mut self, condition: String) {
        self.assertions += &format!("static_assert({condition});\n");
    }

    fn function<'a>(
        &mut self,
        name: &Ident,
        parameters: impl Iterator<Item = &'a Type>,
        result: &ReturnType,
    ) {
        let ReturnType::Type(_, result) = result else { panic!("{name} returns nothing") };
        let (result, parameters) =
            (cpp(result), parameters.map(cpp).collect::<Vec<_>>().join(", "));
        self.require(format!("agree(({result} (*)({parameters}))nullptr, {name})"));
        self.functions.push(name.to_string());
    }

    /// Declares the struct as `repr(C)` lays it out, and compares all fields but the padding.
    fn record(&mut self, record: &ItemStruct) {
        // C++ ignores an alignment of 0.
        let mut alignment = String::from("0");
        for repr in record.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
            let tokens = repr.meta.require_list().unwrap().tokens.to_string();
            alignment = tokens.split(['(', ')']).nth(1).unwrap_or("0").to_owned();
        }
        let name = &record.ident;
        let header = match name.to_string() {
            name if name.contains("pcMemHandle") => "IpcHandle".into(),
            name if name == "DeviceProperties" => "hipDeviceProp_tR0600".into(),
            name => name,
        };
        self.declarations += &format!("struct alignas({alignment}) {name} {{\n");
        for field in &record.fields {
            let ours = &field.ident.as_ref().unwrap().unraw();
            self.declarations += &format!("{} {ours};\n", cpp(&field.ty));
            if !["before", "after"].iter().any(|padding| ours.to_string().contains(padding)) {
                let theirs = camel_case(ours);
                self.require(format!(
                    "offsetof(rust::{name}, {ours}) == offsetof({header}, {theirs})"
                ));
                self.require(format!("sizeof(rust::{name}::{ours}) == sizeof({header}::{theirs})"));
                self.fields += 1;
            }
        }
        self.declarations += "};\n";
    }

    pub fn source(&self) -> String {
        let Self { declarations, assertions, .. } = self;
        format!("{}\nnamespace rust {{\n{declarations}}}\n{assertions}", include_str!("check.hpp"))
    }
}
