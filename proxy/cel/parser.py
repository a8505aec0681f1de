"""Parses tokens into a tree, by recursive descent over CEL's grammar."""

from collections.abc import Callable
from typing import TypeVar

from proxy.cel.lexer import END, LITERAL, NAME, QUOTED_NAME, Token
from proxy.cel.syntax import (
    MAX_DEPTH,
    TOO_DEEP,
    Call,
    CompileError,
    Item,
    ListLiteral,
    Literal,
    MapLiteral,
    Name,
    Node,
    Select,
    dotted_name,
)
from proxy.cel.values import MAX_INT, MIN_INT

T = TypeVar("T")

_LOOSEST_FIRST = ["||", "&&", "== != < <= > >= in", "+ -", "* / %"]
_PRECEDENCE = {symbol: rank for rank, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols.split()}
_RESERVED = frozenset(
    {"as", "break", "const", "continue", "else", "for", "function", "if", "import", "let", "loop"}
    | {"namespace", "package", "return", "var", "void", "while"}
)


def parse(tokens: list[Token]) -> Node:
    parser = _Parser(tokens)
    tree = parser.expression()
    parser.expect(END)
    return tree


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens[::-1]  # Reversed, so that `pop` takes the next token.
        self._depth = 0

    def expression(self) -> Node:
        self._descend()
        node = self._binary(1)
        if mark := self._accept("?"):
            chosen = self._binary(1)
            self.expect(":")
            node = Call(mark.offset, "?:", (node, chosen, self.expression()))
        self._depth -= 1
        return node

    def expect(self, kind: str) -> Token:
        if token := self._accept(kind):
            return token
        raise self._unexpected(kind if kind in (NAME, END) else f"'{kind}'")

    def _binary(self, weakest: int) -> Node:
        self._descend()
        node = self._unary()
        while (rank := _PRECEDENCE.get(self._tokens[-1].kind, 0)) >= weakest:
            operator = self._tokens.pop()
            operands = [node, self._binary(rank + 1)]
            while operator.kind in ("&&", "||") and self._accept(operator.kind):  # A long chain stays flat.
                operands.append(self._binary(rank + 1))
            node = Call(operator.offset, operator.kind, tuple(operands))
        self._depth -= 1
        return node

    def _unary(self) -> Node:
        first, is_odd = self._tokens[-1], False
        while first.kind in ("!", "-") and self._accept(first.kind):
            is_odd = not is_odd
        following = self._tokens[-1]
        if is_odd and first.kind == "-" and type(following.value) in (int, float):
            self._tokens[-1] = Token(LITERAL, first.offset, -following.value)
            is_odd = False
        node = self._members(self._primary())
        return Call(first.offset, first.kind, (node,)) if is_odd else node

    def _members(self, node: Node) -> Node:
        while True:
            token = self._tokens[-1]
            if self._accept("."):
                optional = bool(self._accept("?"))
                field = self._accept(QUOTED_NAME) or self.expect(NAME)
                if not optional and field.kind == NAME and self._accept("("):
                    node = Call(field.offset, field.value, self._sequence(self.expression, ")"), node)
                else:
                    node = Select(token.offset, node, field.value, optional)
            elif self._accept("["):
                optional = bool(self._accept("?"))
                node = Select(token.offset, node, self.expression(), optional)
                self.expect("]")
            elif token.kind == "{" and (message := dotted_name(node)):
                self._tokens.pop()
                fields = MapLiteral(token.offset, self._sequence(self._field, "}"))
                node = Call(token.offset, message + "{}", (fields,))
            else:
                return node

    def _primary(self) -> Node:
        if token := self._accept(LITERAL):
            if type(token.value) is int and not MIN_INT <= token.value <= MAX_INT:
                raise CompileError(token.offset, "syntax error: the number is out of range")
            return Literal(token.offset, token.value)
        if self._tokens[-1].kind in (NAME, "."):
            return self._name_or_call()
        if self._accept("("):
            node = self.expression()
            self.expect(")")
            return node
        if token := self._accept("["):
            return ListLiteral(token.offset, self._sequence(self._item, "]"))
        if token := self._accept("{"):
            return MapLiteral(token.offset, self._sequence(self._entry, "}"))
        raise self._unexpected("a value")

    def _name_or_call(self) -> Node:
        self._accept(".")  # A leading dot names the root scope, where every name is looked up anyway.
        token = self.expect(NAME)
        if token.value in _RESERVED:
            raise CompileError(token.offset, f"syntax error: '{token.value}' is a reserved word")
        if self._accept("("):
            return Call(token.offset, token.value, self._sequence(self.expression, ")"))
        return Name(token.offset, token.value)

    def _item(self) -> Item:
        optional = bool(self._accept("?"))
        return Item(self.expression(), optional)

    def _entry(self) -> tuple[Node, Item]:
        optional = bool(self._accept("?"))
        key = self.expression()
        self.expect(":")
        return key, Item(self.expression(), optional)

    def _field(self) -> tuple[Node, Item]:
        optional = bool(self._accept("?"))
        name = self._accept(QUOTED_NAME) or self.expect(NAME)
        self.expect(":")
        return Literal(name.offset, name.value), Item(self.expression(), optional)

    def _sequence(self, one: Callable[[], T], closing: str) -> tuple[T, ...]:
        found = []
        if [token.kind for token in self._tokens[-2:]] == [closing, ","]:
            self._tokens.pop()  # The grammar allows `[,]`.
        while not self._accept(closing):
            found.append(one())
            if not self._accept(","):
                self.expect(closing)
                break
        return tuple(found)

    def _accept(self, kind: str) -> Token | None:
        return self._tokens.pop() if self._tokens[-1].kind == kind else None

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise CompileError(self._tokens[-1].offset, TOO_DEEP)

    def _unexpected(self, wanted: str) -> CompileError:
        token = self._tokens[-1]
        found = token.kind if token.kind in (LITERAL, NAME, QUOTED_NAME, END) else f"'{token.kind}'"
        return CompileError(token.offset, f"syntax error: expected {wanted}, found {found}")
