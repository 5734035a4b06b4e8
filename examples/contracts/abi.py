"""A minimal ABI encoder for sending transactions. A type is a string, such as `(uint8,string)[]`."""


def encode_values(types, values):
    """ABI-encodes `values`. Tuples and arrays are sequences, addresses are hex, and bytes are `bytes` or hex."""
    parts = [
        (_is_dynamic(abi_type), _encode_value(abi_type, value)) for abi_type, value in zip(types, values, strict=True)
    ]
    head_size = sum(32 if is_dynamic else len(part) for is_dynamic, part in parts)
    head = b""
    tail = b""
    for is_dynamic, part in parts:
        if is_dynamic:
            head += _encode_word(head_size + len(tail))
            tail += part
        else:
            head += part
    return head + tail


def split_tuple_type(tuple_type):
    """Returns the component types of `tuple_type`."""
    components = [""]
    depth = 0
    for character in tuple_type[1:-1]:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            components.append("")
        else:
            components[-1] += character
    return [component for component in components if component]


def _encode_word(number):
    return (number % 2**256).to_bytes(32)


def _get_element_type(array_type):
    return array_type.rpartition("[")[0]


def _is_dynamic(abi_type):
    if abi_type.endswith("]"):
        return abi_type.endswith("[]") or _is_dynamic(_get_element_type(abi_type))
    if abi_type.startswith("("):
        return any(map(_is_dynamic, split_tuple_type(abi_type)))
    return abi_type in ("bytes", "string")


def _encode_value(abi_type, value):
    if abi_type.endswith("]"):
        length_prefix = _encode_word(len(value)) if abi_type.endswith("[]") else b""
        return length_prefix + encode_values([_get_element_type(abi_type)] * len(value), value)
    if abi_type.startswith("("):
        return encode_values(split_tuple_type(abi_type), value)
    if abi_type == "string" or abi_type.startswith("bytes"):
        if isinstance(value, str):
            value = value.encode() if abi_type == "string" else bytes.fromhex(value[2:])
        length_prefix = _encode_word(len(value)) if _is_dynamic(abi_type) else b""
        padding = bytes(-len(value) % 32)
        return length_prefix + value + padding
    return _encode_word(int(value, 16) if abi_type == "address" else value)
