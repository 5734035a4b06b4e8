pragma solidity ^0.8.20;

/// A constant-product pool with Uniswap V2's events and getters. It tracks reserves but transfers no tokens.
contract Pool {
    address public token0;
    address public token1;
    uint112 private reserve0;
    uint112 private reserve1;
    uint32 private updatedAt;

    event Sync(uint112 reserve0, uint112 reserve1);
    event Swap(
        address indexed sender,
        uint256 amount0In,
        uint256 amount1In,
        uint256 amount0Out,
        uint256 amount1Out,
        address indexed to
    );

    constructor(address token0_, address token1_, uint112 amount0, uint112 amount1) {
        token0 = token0_;
        token1 = token1_;
        updateReserves(amount0, amount1);
    }

    function getReserves() external view returns (uint112, uint112, uint32) {
        return (reserve0, reserve1, updatedAt);
    }

    /// Sells `amount` of token0 if `sellsToken0`, and otherwise of token1, with a fee of 0.3%.
    function swap(bool sellsToken0, uint112 amount) external {
        (uint256 reserveIn, uint256 reserveOut) = sellsToken0 ? (reserve0, reserve1) : (reserve1, reserve0);
        uint112 amountOut = uint112((reserveOut * amount * 997) / (reserveIn * 1000 + uint256(amount) * 997));
        if (sellsToken0) {
            updateReserves(reserve0 + amount, reserve1 - amountOut);
            emit Swap(msg.sender, amount, 0, 0, amountOut, msg.sender);
        } else {
            updateReserves(reserve0 - amountOut, reserve1 + amount);
            emit Swap(msg.sender, 0, amount, amountOut, 0, msg.sender);
        }
    }

    function updateReserves(uint112 amount0, uint112 amount1) private {
        reserve0 = amount0;
        reserve1 = amount1;
        updatedAt = uint32(block.timestamp);
        emit Sync(amount0, amount1);
    }
}

/// A new pool emits Sync before the factory emits PairCreated, and its first Swap immediately after.
contract Factory {
    address[] public allPairs;

    event PairCreated(address indexed token0, address indexed token1, address pair, uint256 count);

    function createPair(address token0, address token1, uint112 amount0, uint112 amount1) external {
        Pool pool = new Pool(token0, token1, amount0, amount1);
        allPairs.push(address(pool));
        emit PairCreated(token0, token1, address(pool), allPairs.length);
        pool.swap(true, amount0 / 100);
    }

    function allPairsLength() external view returns (uint256) {
        return allPairs.length;
    }
}
