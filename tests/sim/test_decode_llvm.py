"""The decoder and the printer against LLVM's disassembler."""

import random
import re
import shutil
import subprocess
from functools import cache
from itertools import compress
from pathlib import Path

import pytest

from crosswave.sim.decode import CHIPS, UNKNOWN, decode, decode_all, render
from crosswave.sim.decode.formats import Space
from crosswave.sim.decode.tables import instruction_set

pytestmark = [
    pytest.mark.skipif(not shutil.which("llvm-mc-22"), reason="needs llvm-mc-22 and llvm-objdump-22"),
    pytest.mark.parametrize("chip", CHIPS),
]

SEPARATOR = "s_nop 0x1234"
PADDING = bytes.fromhex("214380bf")  # a literal if one is wanted, and otherwise s_nop 0x4321
DRAWS = (2, 20, 200, 1000)  # for each opcode, until one is legal
FIXED = {"op_sel_hi": 7, "dst_sel": 6}  # what some opcodes demand of a modifier that they lack


def features(chip):
    return "--mattr=+real-true16" if chip.startswith("gfx1") else "--mattr="


def llvm_mc(chip, lines, option):
    """LLVM's output for each line, or None if it has a complaint or sees several instructions."""
    command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={chip}", features(chip), option]
    output = subprocess.run(command, input="".join(lines), capture_output=True, text=True).stdout
    answers = re.split(rf"\t{SEPARATOR}.*\n", output.replace("\ts_nop 0x4321\n", ""))[:-1]
    assert len(answers) == len(lines), "llvm-mc-22 crashed"
    return [answer.strip() if answer.count("\n") == 1 and "/*" not in answer else None for answer in answers]


def disassemble(chip, codes):
    lines = [f"[{' '.join(map(hex, code))}] [0x34 0x12 0x80 0xbf]\n" for code in codes]
    return llvm_mc(chip, lines, "--disassemble")


def assemble(chip, texts):
    answers = llvm_mc(chip, [f"{text or ''}\n{SEPARATOR}\n" for text in texts], "--show-encoding")
    return [answer and bytes.fromhex(re.sub(r".*encoding: \[|0x|,|\]", "", answer)) for answer in answers]


def differences(chip, pairs):
    """Those of (code, LLVM's text) that we read otherwise.

    We print as numbers some fields that LLVM names, so a text is also right if it assembles to the code.
    """
    unequal = []
    for code, theirs in pairs:
        instruction = decode(chip, code)
        ours = render(chip, instruction)
        if ours != theirs or instruction.size != len(code):
            unequal.append((code, theirs, ours if instruction.size == len(code) else UNKNOWN))
    found = assemble(chip, [ours for _, _, ours in unequal])
    return [
        f"{code.hex()}: {theirs}  !=  {ours}"
        for (code, theirs, ours), assembled in zip(unequal, found, strict=True)
        if assembled != code
    ]


def random_operand(rng, form, field):
    scalar = rng.choice([4 * rng.randrange(22)] * 4 + [rng.randrange(102), rng.randrange(102, 128), 124])
    vector = rng.choice([2 * rng.randrange(112)] * 5 + [rng.randrange(255)])
    constant = rng.choice([rng.randrange(128, 209), rng.randrange(240, 249), rng.choice([235, 238, 253])])
    source = rng.choice([scalar, constant, 255 if form.literal else constant])
    match field.space:
        case Space.VECTOR:
            return rng.choice([vector, vector & ~3 & 63]) // field.scale
        case Space.SCALAR:
            return scalar // field.scale
        case Space.SOURCE:
            return rng.choice([source, 256 + vector, 256 + vector]) if field.bits.width == 9 else source
        case Space.SDWA_SOURCE:
            return rng.choice([vector, 256 + source])
        case Space.SDWA_MASK:
            return rng.choice([0, 128 + scalar])
    return rng.getrandbits(rng.choice([3, 16]))


def random_modifier(rng, name, bits):
    # LLVM crashes on the values of these that mean nothing.
    if name.endswith("_sel") and bits.width == 3 and name != "op_sel":
        return rng.randrange(7)
    if name == "dst_unused":
        return rng.randrange(3)
    if name == "dpp_ctrl":
        return rng.choice([rng.randrange(256), rng.randrange(0x100, 0x170), rng.randrange(0x150, 0x160)])
    return rng.getrandbits(bits.width)


def random_word(rng, form, opcode, signature):
    """A word whose fields are random. With a signature, most that it does not mention are left clear."""
    word = form.pattern.value | form.opcode.place(opcode)
    slots = {slot.field: slot for slot in signature.slots} if signature else {}
    for name, field in form.operands.items():
        if name in slots or rng.random() < (0.02 if signature else 0.5):
            number = random_operand(rng, form, field)
            if name in ("src0", "src1") and name in slots and "acc" in slots[name].flags:
                number |= 256  # LLVM crashes on a matrix that is a constant
            if form.extension and name in slots and slots[name].type == "b16" and 240 <= number <= 248:
                number = 128  # LLVM would assemble this float as a literal, for which there is no room
            word |= field.bits.place(number)
            for flag, bit in field.flags.items():
                if rng.random() < (0.3 if name in slots and flag in slots[name].flags else 0.01):
                    word |= 1 << bit
        elif name == "saddr":
            word |= field.bits.place(rng.choice([0, 0x7C]))
    for name, bits in {**form.modifiers, **form.controls}.items():
        is_listed = name in form.controls or (signature and name in signature.modifiers)
        if name == "dpp_ctrl" or rng.random() < (0.6 if is_listed else 0.02):
            word |= bits.place(random_modifier(rng, name, bits))
        elif name in FIXED and not is_listed and rng.random() < 0.5:
            word |= bits.place(FIXED[name])
    return word


@cache
def unexplained_bits(form):
    """Bits that no field covers. If LLVM heeds one, the format lacks a field."""
    explained = 0
    for half in filter(None, (form, form.partner)):
        explained |= half.pattern.mask | half.opcode.mask
        for field in half.operands.values():
            explained |= field.bits.mask | sum({1 << bit for bit in field.flags.values()})
        for bits in (*half.modifiers.values(), *half.controls.values()):
            explained |= bits.mask
    return ~explained


def random_code(rng, instructions, form, opcode):
    word = 0
    for half in filter(None, (form, form.partner)):
        section = instructions.sections[half.section]
        number = opcode if half is form else rng.choice(list(section))
        signature = section[number].signature if number in section else None
        word |= random_word(rng, half, number, signature)
    if form.encoding == "sop1" and opcode in section and "barrier" in section[opcode].name:
        # LLVM crashes on a barrier whose number is a float.
        word = word & ~0xFF | rng.choice([0, 125, rng.randrange(128, 209)])
    if rng.random() < 0.2:
        word |= rng.getrandbits(form.size * 8) & unexplained_bits(form)
    literal = rng.getrandbits(rng.choice([16, 32]))
    return word.to_bytes(form.size, "little") + literal.to_bytes(4, "little")


def check_random_encodings(chip, form, opcodes, draws, rng):
    """The disagreements with LLVM, and the opcodes for which it accepted no word."""
    instructions = instruction_set(chip)
    codes = []
    for opcode in opcodes * draws:
        code = random_code(rng, instructions, form, opcode)
        if instructions.format(int.from_bytes(code, "little")) is form:
            # LLVM is given only the bytes that we claim, so a wrong size cannot pass.
            instruction = decode(chip, code)
            codes.append(
                code[: form.size] + PADDING if instruction.name == UNKNOWN else code[: instruction.size]
            )
    # Assembling drops what is illegal, and clears stray bits, on which LLVM's reading is arbitrary.
    assembled = assemble(chip, disassemble(chip, codes))
    seen = {form.opcode.read(int.from_bytes(code, "little")) for code in compress(codes, assembled)}
    legal = list(filter(None, assembled))
    pairs = [(code, text) for code, text in zip(legal, disassemble(chip, legal), strict=True) if text]
    return differences(chip, pairs), [opcode for opcode in opcodes if opcode not in seen]


def test_random_encodings_of_every_opcode(chip):
    rng = random.Random(chip)
    instructions = instruction_set(chip)
    wrong, untested = [], []
    for form in instructions.architecture.formats:
        # Numbers that the table lacks are tried too: LLVM must know none of them.
        section = instructions.sections[form.section]
        opcodes = list(range(1 << form.opcode.width))
        for draws in DRAWS:
            if opcodes:
                found, missed = check_random_encodings(chip, form, opcodes, draws, rng)
                wrong += found
                opcodes = [opcode for opcode in missed if opcode in section]
        untested += [f"{form.section} {section[opcode].name}" for opcode in opcodes]
    assert not wrong + untested, "\n".join(wrong + untested)


def test_other_compilers_binaries(chip):
    built_for = "gfx1100" if chip == "gfx1150" else chip  # whose instructions it has, and more
    binaries = sorted((Path(__file__).parent / "foreign" / "binaries" / built_for).glob("*.hsaco"))
    assert binaries
    listing = subprocess.run(
        ["llvm-objdump-22", "-d", features(chip), *binaries], capture_output=True, text=True, check=True
    )
    pairs = {
        b"".join(int(word, 16).to_bytes(4, "little") for word in words.split()): text.strip()
        for text, words in re.findall(r"^\t(.*?)// [0-9A-F]+:((?: [0-9A-F]{8})+)", listing.stdout, re.M)
    }
    assert len(pairs) > 1000
    decoded = [instruction for _, instruction in decode_all(chip, b"".join(pairs))]
    assert UNKNOWN not in {instruction.name for instruction in decoded}
    assert [instruction.size for instruction in decoded] == [len(code) for code in pairs]
    assert not differences(chip, list(pairs.items()))
