"""The layers of a small convolutional network and their gradients, quick on a plain processor.

Maps are (image, row, column, channel) float32, with a ring of zeros one cell wide. Libraries spend
most of their time rearranging maps of so few channels, so the one inner loop is written out here.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from napari_octclf.core.arrays import Floats
from napari_octclf.core.kernels import kernel, vector_kernel

# The inner loop keeps so many cells of so many channels in registers. A map must have at least
# that many columns, and a layer's outputs a multiple of that many channels.
CELLS, LANES = 6, 16


def _write_tile(_: Any, a: Any, b: Any, out: Any, steps: Any) -> Any:
    """Set out[i, :LANES] to the sum over r and k of a[i, r, k] × b[r, k, :LANES], for i < CELLS.

    ``a``, ``b`` and ``out`` are addresses. ``steps`` holds the counts of r and k, then the strides
    of a, b and out, in floats.
    """

    def write(_: Any, build: ir.IRBuilder, __: Any, values: Any) -> None:
        single, vector = ir.FloatType(), ir.VectorType(ir.FloatType(), LANES)
        rows, count, a_i, a_r, a_k, b_r, b_k, out_i = (
            build.extract_value(values[3], n) for n in range(8)
        )
        number, nothing = rows.type, ir.Constant(vector, None)

        def at(address: ir.Value, kind: ir.Type, *terms: tuple[ir.Value, ir.Value]) -> ir.Value:
            pointer = build.inttoptr(address, single.as_pointer())
            for index, stride in terms:
                pointer = build.gep(pointer, [build.mul(index, stride)])
            return build.bitcast(pointer, kind.as_pointer())

        def enter(starts: list[ir.Value]) -> tuple[ir.Block, list[ir.PhiInstr]]:
            before, block = build.block, build.append_basic_block()
            build.branch(block)
            build.position_at_end(block)
            carried = [build.phi(each.type) for each in starts]
            for each, start in zip(carried, starts, strict=True):
                each.add_incoming(start, before)
            return block, carried

        def leave(
            block: ir.Block, carried: list[ir.PhiInstr], sums: list[ir.Value], end: ir.Value
        ) -> None:
            following, after = build.add(carried[0], number(1)), build.append_basic_block()
            for each, value in zip(carried, [following, *sums], strict=True):
                each.add_incoming(value, build.block)
            build.cbranch(build.icmp_signed("<", following, end), block, after)
            build.position_at_end(after)

        outer, (r, *so_far) = enter([number(0), *[nothing] * CELLS])
        inner, (k, *before) = enter([number(0), *so_far])
        lanes, sums = build.load(at(values[1], vector, (r, b_r), (k, b_k)), align=4), []
        for i, total in enumerate(before):
            one = build.load(at(values[0], single, (number(i), a_i), (r, a_r), (k, a_k)))
            first = build.insert_element(nothing, one, ir.IntType(32)(0))
            spread = build.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
            product = build.fmul(spread, lanes, flags=["contract"])
            sums.append(build.fadd(total, product, flags=["contract"]))
        leave(inner, [k, *before], sums, count)
        leave(outer, [r, *so_far], sums, rows)
        for i, total in enumerate(sums):
            build.store(total, at(values[2], vector, (number(i), out_i)), align=4)

    return types.void(types.intp, types.intp, types.intp, steps), write


_tile: Any = intrinsic(_write_tile)


@kernel
def _place(maps: Floats, image: int, row: int, column: int, channel: int) -> int:
    _, rows, columns, channels = maps.shape
    place: int = ((image * rows + row) * columns + column) * channels + channel
    return int(maps.ctypes.data) + 4 * place


@kernel
def convolve(maps: Floats, weights: Floats, out: Floats) -> None:
    """Fill the inside of ``out``. ``weights`` are (row, column, in, out), of side 1 or 3."""
    images, rows, columns, ins = maps.shape
    side, _, _, outs = weights.shape
    steps = (side, side * ins, ins, columns * ins, 1, side * ins * outs, outs, outs)
    for image in range(images):
        for row in range(1, rows - 1):
            for lane in range(0, outs, LANES):
                for start in range(1, columns - 1, CELLS):
                    column = min(start, columns - 1 - CELLS)
                    read = _place(maps, image, row - side // 2, column - side // 2, 0)
                    written = _place(out, image, row, column, lane)
                    _tile(read, _place(weights, 0, 0, 0, lane), written, steps)


@kernel
def weight_slopes(maps: Floats, slopes: Floats, side: int) -> Floats:
    """Return the gradient of a convolution's weights, given its input and its output's gradient."""
    images, rows, columns, ins = maps.shape
    outs = slopes.shape[3]
    total = np.zeros((side, side, ins, outs), np.float32)
    part = total.copy()
    # A few rows at a time stay in the nearest cache.
    band = max(3000 // (columns * max(ins, outs)), 1)
    for image in range(images):
        for top in range(1, rows - 1, band):
            height = min(band, rows - 1 - top)
            steps = (height, columns - 2, 1, columns * ins, ins, columns * outs, outs, outs)
            for lane in range(0, outs, LANES):
                for row in range(side):
                    for start in range(0, side * ins, CELLS):
                        first = min(start, side * ins - CELLS)
                        read = _place(maps, image, top + row - side // 2, 1 - side // 2, first)
                        written = _place(part, row, 0, first, lane)
                        _tile(read, _place(slopes, image, top, 1, lane), written, steps)
            _add(total.reshape(-1), part.reshape(-1))
    return np.asarray(total)


@kernel
def _add(total: Floats, part: Floats) -> None:
    for n in range(len(total)):
        total[n] += part[n]


@kernel
def _line(maps: Floats, image: int, row: int) -> Floats:
    """Return a row's inside as one run. A loop along it vectorises, and one by channel not."""
    return np.asarray(maps[image, row, 1:-1].reshape(-1))


@vector_kernel
def sums(maps: Floats, totals: Floats) -> None:
    """Add each column and channel's values to ``totals[0]``, and their squares to ``totals[1]``."""
    plain, squared = totals[0], totals[1]
    for image in range(maps.shape[0]):
        for row in range(1, maps.shape[1] - 1):
            line = _line(maps, image, row)
            for n in range(len(line)):
                plain[n] += line[n]
                squared[n] += line[n] * line[n]


@vector_kernel
def activate(maps: Floats, gain: Floats, shift: Floats, out: Floats) -> None:
    """Fill the inside of ``out`` with max(gain × maps + shift, 0), by column and channel."""
    for image in range(maps.shape[0]):
        for row in range(1, maps.shape[1] - 1):
            line, written = _line(maps, image, row), _line(out, image, row)
            for n in range(len(line)):
                written[n] = max(line[n] * gain[n] + shift[n], np.float32(0))


@vector_kernel
def gate(slopes: Floats, active: Floats, maps: Floats, totals: Floats) -> None:
    """Stop the gradient where nothing was active. Add it, and it times ``maps``, to ``totals``."""
    plain, weighted = totals[0], totals[1]
    for image in range(maps.shape[0]):
        for row in range(1, maps.shape[1] - 1):
            slope, on, line = (
                _line(slopes, image, row),
                _line(active, image, row),
                _line(maps, image, row),
            )
            for n in range(len(line)):
                kept = slope[n] * np.float32(on[n] > 0)
                slope[n] = kept
                plain[n] += kept
                weighted[n] += kept * line[n]


@vector_kernel
def mix(slopes: Floats, maps: Floats, factors: Floats) -> None:
    """Set the inside of ``slopes`` to factors[0] × slopes + factors[1] × maps + factors[2]."""
    own, other, constant = factors[0], factors[1], factors[2]
    for image in range(maps.shape[0]):
        for row in range(1, maps.shape[1] - 1):
            slope, line = _line(slopes, image, row), _line(maps, image, row)
            for n in range(len(line)):
                slope[n] = own[n] * slope[n] + other[n] * line[n] + constant[n]


@vector_kernel
def shrink(maps: Floats, factor: float, out: Floats) -> None:
    """Fill the inside of ``out`` with ``factor`` times the sum of each two by two cells."""
    channels = maps.shape[3]
    for image in range(out.shape[0]):
        for row in range(1, out.shape[1] - 1):
            upper, lower = _line(maps, image, 2 * row - 1), _line(maps, image, 2 * row)
            written = _line(out, image, row)
            for column in range(out.shape[2] - 2):
                for lane in range(0, channels, LANES):
                    for n in range(LANES):
                        left = np.uint64(2 * column * channels + lane + n)
                        right = left + np.uint64(channels)
                        total = upper[left] + upper[right] + lower[left] + lower[right]
                        written[np.uint64(column * channels + lane + n)] = total * np.float32(
                            factor
                        )


@vector_kernel
def enlarge(maps: Floats, factor: float, base: Floats, out: Floats) -> None:
    """Fill the inside of ``out`` with ``base`` plus ``factor`` times the maps at twice the size."""
    channels = maps.shape[3]
    wide = np.empty((out.shape[2] - 2) * channels, np.float32)
    for image in range(maps.shape[0]):
        for row in range(1, maps.shape[1] - 1):
            line = _line(maps, image, row)
            for column in range(out.shape[2] - 2):
                for n in range(channels):
                    wide[np.uint64(column * channels + n)] = line[
                        np.uint64(column // 2 * channels + n)
                    ]
            for each in (2 * row - 1, 2 * row):
                under, written = _line(base, image, each), _line(out, image, each)
                for n in range(len(wide)):
                    written[n] = under[n] + wide[n] * np.float32(factor)
