"""The types of a kernel's parameters."""

from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition


@irdl_attr_definition
class TensorMapType(ParametrizedAttribute, TypeAttribute):
    """The 128 opaque bytes that describe an array to the tensor memory accelerator."""

    name = "ptx.tensor_map"


@irdl_attr_definition
class ParamType(ParametrizedAttribute, TypeAttribute):
    """The place in parameter space of a scalar or a tensor map."""

    name = "ptx.param"
    content: Attribute
