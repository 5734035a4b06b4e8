pragma solidity ^0.8.20;

/// Exercises the edge cases of ABI decoding, reverts, logs and traces.
contract Probe {
    struct Order {
        address owner;
        int128 amount;
        string note;
        uint16[] legs;
    }

    uint256 public value;
    bytes32 public constant symbol = "PRB";
    string public constant name = "Probe\x00\x00";

    error CustomError(uint256 code);
    event Ordered(string indexed tag, int24 indexed tick, Order order, bytes4[2] marks, bool isOpen);

    function setValue(uint256 value_) external payable {
        value = value_;
    }

    function addToValue(uint256 amount) external view returns (uint256) {
        return value + amount;
    }

    function getBlockNumber() external view returns (uint256) {
        return block.number;
    }

    function negateLastOrder(Order[] memory orders) external pure returns (Order memory last, uint256 count) {
        count = orders.length;
        last = orders[count - 1];
        last.amount = -last.amount;
    }

    function placeOrder(string memory tag, int24 tick, Order memory order) external {
        emit Ordered(tag, tick, order, [bytes4(0x01020304), bytes4(0)], true);
    }

    function revertWithReason(string memory reason) public pure {
        revert(reason);
    }

    function revertWithoutReason() external pure {
        revert();
    }

    function revertWithCustomError(uint256 code) external pure {
        revert CustomError(code);
    }

    function divide(uint256 dividend, uint256 divisor) external pure returns (uint256) {
        return dividend / divisor;
    }

    function executeInvalidOpcode() external pure {
        assembly {
            invalid()
        }
    }

    /// Recurses `depth` levels. The call at `failingDepth` reverts after its child succeeds; its parent catches that.
    function callRecursively(uint256 depth, uint256 failingDepth) external {
        if (depth > 0) {
            try this.callRecursively(depth - 1, failingDepth) {} catch {}
        }
        require(depth != failingDepth, "nested failure");
    }

    /// Produces a static call, a delegate call, a payment, a creation, a self-destruct and a failed creation.
    function produceTraces(address payable beneficiary) external payable {
        this.getBlockNumber();
        (bool delegated,) = address(this).delegatecall(abi.encodeCall(this.setValue, (7)));
        (bool paid,) = beneficiary.call{value: 1}("");
        require(delegated && paid);
        new SelfDestructible{value: 2}(true).selfDestructTo(beneficiary);
        try new SelfDestructible(false) {} catch {}
    }

    /// Emits `logCount` logs with arbitrary `topics` (at most four) and `data`.
    function emitLogs(bytes32[] memory topics, bytes memory data, uint256 logCount) external {
        for (uint256 index = 0; index < logCount; index++) {
            assembly {
                let start := add(data, 32)
                let size := mload(data)
                let topic0 := mload(add(topics, 32))
                let topic1 := mload(add(topics, 64))
                let topic2 := mload(add(topics, 96))
                switch mload(topics)
                case 0 { log0(start, size) }
                case 1 { log1(start, size, topic0) }
                case 2 { log2(start, size, topic0, topic1) }
                case 3 { log3(start, size, topic0, topic1, topic2) }
                default { log4(start, size, topic0, topic1, topic2, mload(add(topics, 128))) }
            }
        }
    }

    /// A call with any other selector returns its ABI-encoded arguments unchanged.
    fallback(bytes calldata input) external returns (bytes memory) {
        return input[4:];
    }
}

contract SelfDestructible {
    constructor(bool shouldSucceed) payable {
        require(shouldSucceed, "constructor failed");
    }

    function selfDestructTo(address payable beneficiary) external {
        selfdestruct(beneficiary);
    }
}
