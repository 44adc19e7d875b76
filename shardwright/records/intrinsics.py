"""Single instructions that Numba's language lacks, written as LLVM IR.

None of these checks its bounds; `primitives` wraps them in functions that can.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def crc_family(triple: str, features: str) -> str | None:
    """Which CRC32C instructions a compilation target has."""
    offered = features.split(",")
    if triple.startswith("x86_64") and "+sse4.2" in offered:
        return "x86"
    return "arm" if triple.startswith(("aarch64", "arm64")) and "+crc" in offered else None


def emit_crc(builder: Any, family: str | None, crc: Any, value: Any) -> Any:
    """One CRC32C step over an 8-bit or 64-bit value, with the state in 64 bits."""
    whole = value.type == _I64
    if family is None:
        return crc
    if family == "x86" and whole:
        return _call(builder, "llvm.x86.sse42.crc32.64.64", _I64, crc, value)
    if family == "x86":
        name = "llvm.x86.sse42.crc32.32.8"
    else:
        name = "llvm.aarch64.crc32cx" if whole else "llvm.aarch64.crc32cb"
        value = value if whole else builder.zext(value, _I32)
    return builder.zext(_call(builder, name, _I32, builder.trunc(crc, _I32), value), _I64)


def _family(context: Any) -> str | None:
    triple, _, features = context.codegen().magic_tuple()
    return crc_family(triple, features)


@intrinsic
def has_crc(typing: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, _family(context) is not None)

    return types.boolean(), build


@intrinsic
def crc_step(typing: Any, crc: Any, value: Any) -> Any:
    """Meaningful only where `has_crc()`. The value is a uint8 or a uint64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_crc(builder, _family(context), *arguments)

    return types.uint64(types.uint64, value), build


@intrinsic
def leading_zeros(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), build


@intrinsic
def trailing_zeros(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), build


@intrinsic
def count_ones(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), build


@intrinsic
def bits_between(typing: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """A bit for each of 64 bytes, set if it lies from `low` to `high`. LLVM picks the vectors."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, zeros = ir.VectorType(_I8, 64), ir.VectorType(_I32, 64)(None)

        def repeated(byte: Any) -> Any:
            one = builder.insert_element(vector(None), byte, _I32(0))
            return builder.shuffle_vector(one, one, zeros)

        address, (low, high) = _address(context, builder, data, *arguments[:2]), arguments[2:]
        values = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        above, span = builder.sub(values, repeated(low)), repeated(builder.sub(high, low))
        return builder.bitcast(builder.icmp_unsigned("<=", above, span), _I64)

    return types.uint64(data, types.int64, types.uint8, types.uint8), build


@intrinsic
def swap_bytes(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bswap(arguments[0])

    return types.uint64(types.uint64), build


@intrinsic
def load(typing: Any, data: Any, at: Any, like: Any) -> Any:
    """The integer of `like`'s type at any position of a byte array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, data, *arguments[:2])
        return builder.load(builder.bitcast(address, arguments[2].type.as_pointer()), align=1)

    return like(data, types.int64, like), build


@intrinsic
def store(typing: Any, out: Any, at: Any, value: Any) -> Any:
    """Writes an integer of any width at any position of a byte array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, out, *arguments[:2])
        pointer = builder.bitcast(address, arguments[2].type.as_pointer())
        builder.store(arguments[2], pointer, align=1)
        return context.get_dummy_value()

    return types.none(out, types.int64, value), build


@intrinsic
def prefetch(typing: Any, out: Any, at: Any) -> Any:
    """Hints that a byte will be written soon. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, out, *arguments)
        to_write, keep_close, as_data = _I32(1), _I32(3), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, to_write, keep_close, as_data)
        return context.get_dummy_value()

    return types.none(out, types.int64), build


@intrinsic
def memcpy(typing: Any, out: Any, at: Any, data: Any, start: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = _address(context, builder, out, *arguments[:2])
        source = _address(context, builder, data, *arguments[2:4])
        cgutils.raw_memcpy(builder, target, source, arguments[4], 1)
        return context.get_dummy_value()

    return types.none(out, types.int64, data, types.int64, types.int64), build


@intrinsic
def address(typing: Any, data: Any, at: Any) -> Any:
    """Of a byte of an array, to give to `call`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(_address(context, builder, data, *arguments), _I64)

    return types.int64(data, types.int64), build


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Calls a C function of integers and pointers by its address. An `int` needs `int32` around."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        values = zip(cgutils.unpack_tuple(builder, given[1]), arguments, strict=True)
        words = [context.cast(builder, value, kind, types.int64) for value, kind in values]
        kind = ir.FunctionType(_I64, [_I64] * len(words))
        return builder.call(builder.inttoptr(given[0], kind.as_pointer()), words)

    return types.int64(types.int64, arguments), build
